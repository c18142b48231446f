//! The library behind the `sfair` command. Its interface is the command line and the store; see the README.
//!
//! Data runs one way: `source` to `store` to `engine` to `analysis` to `render` or `export`, joined by `cli`.

// Without the command, only the unit tests use the lower layers.
#![cfg_attr(not(feature = "cli"), allow(unused))]

mod engine;
mod model;
mod parallel;
mod policy;
mod store;

#[cfg(feature = "cli")]
mod analysis;
#[cfg(feature = "cli")]
mod cli;
#[cfg(feature = "cli")]
mod config;
#[cfg(feature = "cli")]
mod export;
#[cfg(feature = "cli")]
mod render;
#[cfg(feature = "cli")]
mod slurm;
#[cfg(feature = "cli")]
mod source;

#[cfg(feature = "cli")]
pub use cli::run;
