//! The values that every other module passes around. No I/O.

pub mod amounts;
pub mod association;
pub mod budget;
pub mod budget_scope;
pub mod charge_unit;
pub mod cluster;
pub mod coverage;
pub mod delivery;
pub mod edit;
pub mod error;
pub mod finding;
pub mod guarantee;
pub mod history;
pub mod hostlist;
pub mod journal;
pub mod limits;
pub mod listing;
pub mod names;
pub mod pbs;
pub mod plan;
pub mod qos;
#[cfg(feature = "cli")]
pub mod rates;
pub mod reading;
pub mod records;
pub mod refund;
pub mod request;
pub mod run;
pub mod run_fields;
pub mod settings;
pub mod spread;
pub mod stage;
pub mod steps;
pub mod time;
#[cfg(test)]
pub mod tiny;
pub mod tree;
pub mod tres;
pub mod units;
pub mod user_summary;

/// A string that keeps up to 24 bytes inline, as nearly all of Slurm's names are.
pub type Text = compact_str::CompactString;
