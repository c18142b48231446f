//! Budgets and statements: balances, ledgers and what they cost.

pub mod balances;
pub mod charts;
pub mod draft;
pub mod sheet;
pub mod statement;
pub mod words;
