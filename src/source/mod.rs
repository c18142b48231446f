//! Outside formats, each turned into `model` values.

pub mod budgets;
mod columns;
pub mod input;
pub mod sbatch;
pub mod scontrol_job;
pub mod sheet;
pub mod slurm_conf;
pub mod slurm_nodes;
pub mod slurmdb;
pub mod sreport;
pub mod sshare;
pub mod values;
