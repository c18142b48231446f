//! Outside formats, each turned into `model` values.

mod allocations;
pub mod budgets;
pub mod contacts;
pub mod input;
pub mod kind;
pub mod lines;
pub mod outlet;
pub mod pbs;
#[cfg(test)]
mod properties;
pub mod rates;
pub mod sacct;
pub mod sacctmgr;
pub mod sbatch;
pub mod scontrol_job;
pub mod sheet;
pub mod slurm_conf;
pub mod slurmdb;
pub mod sprio;
pub mod squeue;
pub mod sreport;
pub mod sshare;
mod submit_line;
pub mod swf;
mod table;
pub mod usage_file;
pub mod values;
