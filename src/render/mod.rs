//! Values as tables, prose, pages and charts.

pub mod audit;
pub mod backtest;
pub mod budget_sheet;
pub mod budgets;
pub mod capacity;
pub mod explain;
pub mod exported;
pub mod findings;
pub mod guarantees;
pub mod limits;
pub mod mail;
pub mod me;
pub mod metrics;
pub mod number;
pub mod plan;
pub mod policy_checks;
pub mod prose;
pub mod query;
pub mod queue;
pub mod reconcile;
pub mod report;
pub mod setup;
pub mod shares;
pub mod simulate;
pub mod table;
pub mod usage;
