//! The queue: its jobs, their priorities and order, and the input for a replay of the scheduler.

pub mod draws;
pub mod fairshare;
pub mod jobs;
pub mod model;
pub mod nightly;
pub mod order;
mod preemption;
pub mod pricer;
mod shapes;
pub mod stored_priority;
pub mod walk;
