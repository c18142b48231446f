//! Budgets and statements: balances, ledgers and what they cost.

pub mod balances;
pub mod charts;
pub mod draft;
mod names;
pub mod ondemand;
pub mod sheet;
pub mod stages;
pub mod statement;
pub mod unknown_tres;
pub mod words;
