//! What has changed between one report, or night, and the next.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Deserializer, Serialize};

use crate::model::Text;
use crate::model::finding::{Finding, Severity};
use crate::model::plan::NOTABLE_MOVE;
use crate::model::time::Time;

pub const FORMAT_VERSION: u32 = 1;

/// What one cluster's report leaves for the next to compare with.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub format_version: u32,
    pub cluster: String,
    pub at: Time,
    /// By key.
    #[serde(deserialize_with = "by_current_keys")]
    pub findings: BTreeMap<String, Open>,
    /// The keys of the findings that still hold, but that the site has accepted.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub accepted: BTreeSet<String>,
    /// Each account's factor under the formula in force.
    pub factors: BTreeMap<Text, f64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Open {
    pub severity: Severity,
    pub summary: String,
    pub since: Time,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Turn {
    New,
    Worse,
    Cleared,
}

/// Version 0.1 had a finding for each account that a setting affects. They are read as the one finding that there now
/// is, so that it is no news.
fn by_current_keys<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<String, Open>, D::Error> {
    let current = |key: String| match key.split_once('/') {
        Some((kind @ ("unenforced-limits" | "limits-kill-jobs"), _)) => kind.to_owned(),
        Some((kind @ "decaying-limit", subject)) if !subject.starts_with("qos:") => kind.to_owned(),
        _ => key,
    };
    Ok(BTreeMap::deserialize(deserializer)?.into_iter().map(|(key, open)| (current(key), open)).collect())
}

impl Summary {
    pub fn new(
        cluster: &str,
        at: Time,
        findings: &[Finding],
        factors: BTreeMap<Text, f64>,
        before: Option<&Self>,
    ) -> Self {
        let open = |finding: &Finding| {
            let since =
                before.and_then(|before| before.findings.get(&finding.key)).map_or(at, |open| open.since.min(at));
            (finding.key.clone(), Open { severity: finding.severity, summary: finding.summary.clone(), since })
        };
        Self {
            format_version: FORMAT_VERSION,
            cluster: cluster.into(),
            at,
            findings: findings.iter().map(open).collect(),
            accepted: BTreeSet::new(),
            factors,
        }
    }

    /// The key and state of each finding that is new, worse or gone since `before`, the gravest first.
    pub fn turns<'a>(&'a self, before: Option<&'a Self>) -> Vec<(Turn, &'a str, &'a Open)> {
        let turn = |(key, open): (&'a String, &'a Open)| match before.and_then(|before| before.findings.get(key)) {
            None => Some((Turn::New, key.as_str(), open)),
            Some(earlier) => (open.severity > earlier.severity).then_some((Turn::Worse, key.as_str(), open)),
        };
        let gone = before
            .into_iter()
            .flat_map(|before| &before.findings)
            .filter(|(key, _)| !self.findings.contains_key(*key) && !self.accepted.contains(*key));
        let mut turns: Vec<_> = self
            .findings
            .iter()
            .filter_map(turn)
            .chain(gone.map(|(key, open)| (Turn::Cleared, key.as_str(), open)))
            .collect();
        turns.sort_by_key(|&(turn, _, open)| (turn == Turn::Cleared, std::cmp::Reverse(open.severity)));
        turns
    }

    /// The accounts whose factor has moved notably, with its old and new value, the furthest first.
    pub fn moves(&self, before: &Self) -> Vec<(&Text, f64, f64)> {
        let both =
            self.factors.iter().filter_map(|(account, now)| Some((account, *before.factors.get(account)?, *now)));
        let mut moves: Vec<_> = both.filter(|(_, old, new)| (new - old).abs() >= NOTABLE_MOVE).collect();
        moves.sort_by(|a, b| (b.2 - b.1).abs().total_cmp(&(a.2 - a.1).abs()));
        moves
    }
}
