//! The queue: its jobs, their limits, priorities and order, and the input for a replay of the scheduler.

pub mod ask;
pub mod dependencies;
pub mod fairshare;
pub mod jobs;
pub mod layouts;
mod licenses;
pub mod limits;
pub mod model;
pub mod nodes;
pub mod order;
mod preemption;
pub mod prepared;
pub mod priorities;
pub mod seen_priority;
pub mod stored_priority;
pub mod submissions;
pub mod unavailability;
pub mod walk;
