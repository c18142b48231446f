//! The library behind the `sfair` command. Its interface is the command line and the store; see the README.
//!
//! Data runs one way: `source` to `store` to `engine` to a subject such as `budgets` or `queue`, joined by `cli`.

// Without the command, only the unit tests use the lower layers.
#![cfg_attr(not(feature = "cli"), allow(unused))]

mod engine;
mod model;
mod policy;
mod store;

#[cfg(feature = "cli")]
mod audit;
#[cfg(feature = "cli")]
mod budgets;
#[cfg(feature = "cli")]
mod cli;
#[cfg(feature = "cli")]
mod config;
#[cfg(feature = "cli")]
mod export;
#[cfg(feature = "cli")]
mod fairshare;
#[cfg(feature = "cli")]
mod output;
#[cfg(feature = "cli")]
mod queue;
#[cfg(feature = "cli")]
mod report;
#[cfg(feature = "cli")]
mod slurm;
#[cfg(feature = "cli")]
mod source;
#[cfg(feature = "cli")]
mod sql;
#[cfg(feature = "cli")]
mod usage;

#[cfg(feature = "cli")]
pub use cli::run;
