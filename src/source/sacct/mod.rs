//! Reads what `sacct` prints with `-P`, `-p` or `--json`.

mod align;
mod clock;
mod fields;
mod job;
mod json;
mod layout;
mod row;
mod steps;
mod text;
mod values;

use chrono_tz::Tz;

use self::fields::SacctColumn;
pub use self::layout::columns;
use super::input::Input;
use super::outlet::Outlet;
use crate::model::error::Result;

/// The command that gives the best input: every run of every job, with exact times and sizes, and free text last.
pub fn best_command(with_steps: bool) -> String {
    let (rows, measures) =
        if with_steps { ("", "NTasks,TotalCPU,MaxRSS,TRESUsageInTot,") } else { ("--allocations ", "") };
    format!(
        "SLURM_TIME_FORMAT=%s SLURM_BITSTR_LEN=0 sacct --allusers {rows}--duplicates --parsable2 --noconvert \
         --starttime 2000-01-01 --endtime now --format JobID,JobIDRaw,Cluster,Account,User,Group,Partition,QOS,\
         AssocID,Submit,Eligible,Start,End,Elapsed,Suspended,Timelimit,State,Constraints,ExitCode,Reason,Priority,Flags,\
         NNodes,NCPUS,ReqCPUS,ReqTRES,AllocTRES,{measures}Reservation,NodeList,JobName,SubmitLine"
    )
}

/// The zone of the local times of the cluster that a row names, or of the default one if it names none.
pub type Zones<'a> = dyn Fn(&str) -> Result<Tz> + 'a;

pub struct Options<'a> {
    /// Those of a file without a header.
    pub columns: &'a [SacctColumn],
    pub delimiter: Option<&'a str>,
    pub zones: &'a Zones<'a>,
    pub with_steps: bool,
}

pub fn read(mut input: Input, options: &Options, outlet: &mut Outlet) -> Result<()> {
    let head = input.head()?;
    let is_json = head.trim_start().strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with(['"', '}']));
    if is_json { json::read(input, options.with_steps, outlet) } else { text::read(input, options, outlet) }
}

fn advice() -> String {
    format!("make the file with: {}", best_command(true))
}
