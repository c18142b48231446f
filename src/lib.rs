//! The library behind the `sfair` command. Its interface is the command line and the store; see the README.
//!
//! Data runs one way: `source` to `store` to `analysis` to `render` or `export`, joined by `cli`.

mod analysis;
mod cli;
mod config;
mod engine;
mod export;
mod model;
mod parallel;
mod policy;
mod render;
mod slurm;
mod source;
mod store;

pub use cli::run;
