//! The rules, as pure functions. No I/O and no clock.

pub mod billing;
pub mod budget;
pub mod charge;
pub mod expression;
pub mod formula;
pub mod history;
pub mod layout;
pub mod ledger;
pub mod limits;
pub mod multifactor;
pub mod priority;
#[cfg(feature = "cli")]
pub mod rates;
pub mod scheduler;
pub mod solve;
pub mod stages;
