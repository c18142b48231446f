//! The format version that each of sfair's JSON files carries.

use std::path::Path;

use serde::Deserialize;

use crate::model::error::{Error, Result};

/// Refuses a file that a later sfair wrote, whatever else has changed in it.
pub fn refuse_newer(path: &Path, json: &[u8], ours: u32) -> Result<()> {
    #[derive(Deserialize)]
    struct Version {
        format_version: u64,
    }
    match serde_json::from_slice(json) {
        Ok(Version { format_version }) if format_version > ours.into() => {
            Err(Error::too_new(format_version, ours).at(path.display()))
        }
        _ => Ok(()),
    }
}
