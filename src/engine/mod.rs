//! The one calculation: from runs to usage, budgets and the inputs of a formula.
//!
//! Only `data` and the files that take a `ClusterData` read the store. The others work on any runs.

pub mod budgets;
pub mod charged;
pub mod data;
pub mod decayed;
pub mod itemised;
pub mod job;
pub mod pbs;
pub mod queue;
pub mod refunds;
pub mod schedule;
pub mod scheduler;
pub mod spending;
mod stepper;
pub mod stored_history;
pub mod subject;
pub mod tally;
#[cfg(test)]
mod tests;
pub mod timeline;
pub mod undecayed;
pub mod unit_charges;
pub mod view;
pub mod what_if;
