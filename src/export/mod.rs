//! Plan, apply and roll back: the only place that changes Slurm.

pub mod apply;
pub mod audited;
pub mod commands;
pub mod counters;
pub mod draft;
pub mod factors;
pub mod guards;
mod kills;
pub mod limit_rows;
pub mod limits;
pub mod live;
pub mod plan_file;
pub mod priority;
pub mod review;
mod rights;
pub mod rollback;
pub mod shares;
pub mod suspect;
pub mod unbudgeted;
pub mod wanted;
pub mod words;
pub mod writer;
