//! What the nightly job remembers, so that it tells each thing once. It lies beside the generations.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::NIGHTS;
use super::lock::Lock;
use super::safe_write;
use super::version::refuse_newer;
use crate::model::error::{Error, ErrorContext, Result};
use crate::model::time::Time;

const FORMAT_VERSION: u32 = 1;

/// `S` is what is kept of each cluster's last mail.
#[derive(Debug, Serialize, Deserialize)]
pub struct Nights<S> {
    format_version: u32,
    pub last_success: Option<Time>,
    /// The last night failed.
    pub is_failing: bool,
    pub told: BTreeMap<String, S>,
    /// For each budget and period, the highest threshold that its owner has been told of, in percent.
    pub thresholds: BTreeMap<String, f64>,
    /// The clusters that have had a night with `on_threshold`.
    #[serde(default)]
    pub watched: BTreeSet<String>,
}

impl<S: Serialize + DeserializeOwned> Nights<S> {
    pub fn read(lock: &Lock) -> Result<Self> {
        let path = lock.root().join(NIGHTS);
        if !path.exists() {
            let (told, thresholds, watched) = Default::default();
            return Ok(Self {
                format_version: FORMAT_VERSION,
                last_success: None,
                is_failing: false,
                told,
                thresholds,
                watched,
            });
        }
        let bytes = std::fs::read(&path).context(|| format!("cannot read {}", path.display()))?;
        refuse_newer(&path, &bytes, FORMAT_VERSION)?;
        let damaged = |error: Error| error.hint("remove it; the open findings will then be mailed once more");
        serde_json::from_slice(&bytes).context(|| format!("{} is damaged", path.display())).map_err(damaged)
    }

    pub fn write(&self, lock: &Lock) -> Result<()> {
        safe_write::replace(
            &lock.root().join(NIGHTS),
            &serde_json::to_vec_pretty(self).context(|| format!("cannot encode {NIGHTS}"))?,
            lock.private_readers(),
        )
    }
}
