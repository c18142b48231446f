//! The rules, as pure functions. No I/O and no clock.

pub mod billing;
pub mod budget;
pub mod charge;
pub mod expression;
pub mod formula;
pub mod history;
pub mod layout;
pub mod limits;
pub mod multifactor;
pub mod priority;
pub mod scheduler;
pub mod solve;
