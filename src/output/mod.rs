//! What every subject prints with: tables, numbers, prose and charts.

pub mod chart;
pub mod columns;
pub mod number;
pub mod prose;
pub mod table;
