//! One file for each question. Each returns a value, and prints nothing.

pub mod audit;
pub mod backtest;
pub mod budget_draft;
pub mod budgets;
pub mod coverage;
pub mod data;
pub mod explain;
pub mod exported;
pub mod filters;
pub mod flaws;
pub mod guarantees;
pub mod job;
pub mod ledger;
pub mod limits;
pub mod me;
mod meter;
pub mod pbs;
pub mod query;
pub mod reconcile;
pub mod report;
pub mod shares;
pub mod site_formula;
pub mod spending;
pub mod subject;
pub mod usage;
pub mod what_if;
