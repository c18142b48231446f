//! Plan, apply and roll back: the only place that changes Slurm.

pub mod apply;
pub mod commands;
pub mod counters;
pub mod draft;
pub mod factors;
pub mod guards;
mod kills;
pub mod limits;
pub mod live;
pub mod plan_file;
pub mod priority;
mod rights;
pub mod rollback;
pub mod shares;
pub mod wanted;
pub mod writer;

/// The first few of `items`, and how many more there are.
pub fn some_of(items: &[String], separator: &str) -> String {
    const SHOWN: usize = 10;
    let shown = items[..items.len().min(SHOWN)].join(separator);
    if items.len() > SHOWN { format!("{shown}{separator}and {} more", items.len() - SHOWN) } else { shown }
}
