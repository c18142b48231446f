//! The rules, as pure functions. No I/O and no clock.

pub mod billing;
pub mod charge;
pub mod formula;
pub mod replay;
