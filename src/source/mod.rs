//! Outside formats, each turned into `model` values.

pub mod budgets;
pub mod input;
pub mod sheet;
pub mod slurm_conf;
pub mod slurm_nodes;
pub mod slurmdb;
