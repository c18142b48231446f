//! Fairshare: the factors, why they are what they are, and what they would have been.

pub mod backtest;
pub mod explain;
pub mod exported;
pub mod plot;
pub mod shares;
