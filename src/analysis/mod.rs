//! One file for each question. Each returns a value, and prints nothing.

pub mod data;
pub mod ledger;
pub mod shares;
pub mod spending;
pub mod usage;
