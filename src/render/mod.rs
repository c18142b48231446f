//! Values as tables, prose, pages and charts.

pub mod number;
pub mod shares;
pub mod table;
pub mod usage;
