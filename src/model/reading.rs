//! The scheduler's counters at one instant, adopted in place of the history before it.

use std::collections::BTreeMap;

use super::Text;
use super::time::Time;

/// Each association's own count, without its descendants', indexed by `AssocIndex`.
#[derive(Debug, Clone, PartialEq)]
pub struct Reading {
    pub at: Time,
    /// In billing-seconds, or in the units of PBS's `fairshare_usage_res`.
    pub raw_usage: Vec<f64>,
    /// `GrpTRESRaw`, in seconds. Empty if the listing lacked that column.
    pub tres: BTreeMap<Text, Vec<f64>>,
}
