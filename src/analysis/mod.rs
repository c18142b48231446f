//! One file for each question. Each returns a value, and prints nothing.

pub mod audit;
pub mod backtest;
pub mod budget_draft;
pub mod budgets;
pub mod conf_change;
pub mod efficiency;
pub mod explain;
pub mod exported;
pub mod filters;
pub mod guarantees;
pub mod limits;
pub mod me;
pub mod policy_checks;
pub mod query;
pub mod queue;
pub mod reconcile;
pub mod report;
pub mod simulate;
pub mod site_formula;
pub mod statement;
pub mod usage;
pub mod waits;
