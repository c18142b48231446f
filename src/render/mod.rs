//! Values as tables, prose, pages and charts.

pub mod backtest;
pub mod budget_sheet;
pub mod budgets;
pub mod explain;
pub mod number;
pub mod prose;
pub mod report;
pub mod shares;
pub mod table;
pub mod usage;
