//! sacct's fields: those that sfair keeps, and what each can look like.

use super::{clock, values};
use crate::model::amounts;

/// The fields that are kept, under sacct's names.
#[allow(clippy::upper_case_acronyms)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Field {
    JobID,
    JobIDRaw,
    Cluster,
    Account,
    User,
    Group,
    Partition,
    QOS,
    AssocID,
    UID,
    GID,
    Submit,
    Eligible,
    Start,
    End,
    Elapsed,
    ElapsedRaw,
    Suspended,
    Timelimit,
    TimelimitRaw,
    State,
    ExitCode,
    Reason,
    Priority,
    Flags,
    NNodes,
    AllocNodes,
    NCPUS,
    AllocCPUS,
    ReqCPUS,
    CPUTime,
    CPUTimeRAW,
    ReqMem,
    ReqTRES,
    AllocTRES,
    AllocGRES,
    Reservation,
    WCKey,
    NodeList,
    NTasks,
    TotalCPU,
    UserCPU,
    SystemCPU,
    AveRSS,
    MaxRSS,
    TRESUsageInTot,
    Constraints,
    Licenses,
    Exclusive,
    SubmitLine,
    JobName,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FieldShape {
    Id,
    Time,
    Duration,
    Count,
    State,
    /// `code:signal`
    Exit,
    Tres,
    /// An account, a user or the like.
    Name,
    /// Names joined by commas.
    Names,
    Nodes,
    /// Something that Slurm writes, and that is not checked.
    Other,
    Path,
    /// Features or licences, joined by `&`, `|` or commas.
    Condition,
    /// The command that submitted the job.
    Command,
    /// Whatever a user typed.
    Free,
}

#[rustfmt::skip]
pub const KEPT: [(Field, FieldShape); Field::JobName as usize + 1] = {
    use {Field::*, FieldShape::{Command, Condition, Count, Duration, Free, Id, Name, Names, Nodes, Other, Time, Tres}};
    [
        (JobID, Id), (JobIDRaw, Id), (Cluster, Name), (Account, Name), (User, Name), (Group, Name), (Partition, Names),
        (QOS, Name), (AssocID, Count), (UID, Count), (GID, Count), (Submit, Time), (Eligible, Time), (Start, Time),
        (End, Time), (Elapsed, Duration), (ElapsedRaw, Count), (Suspended, Duration), (Timelimit, Duration),
        (TimelimitRaw, Count), (State, FieldShape::State), (ExitCode, FieldShape::Exit), (Reason, Other), (Priority, Count),
        (Flags, Other), (NNodes, Count), (AllocNodes, Count), (NCPUS, Count), (AllocCPUS, Count), (ReqCPUS, Count),
        (CPUTime, Duration), (CPUTimeRAW, Count), (ReqMem, Other), (ReqTRES, Tres), (AllocTRES, Tres),
        (AllocGRES, Other), (Reservation, Name), (WCKey, Other), (NodeList, Nodes), (NTasks, Other), (TotalCPU, Other),
        (UserCPU, Other), (SystemCPU, Other), (AveRSS, Other), (MaxRSS, Other), (TRESUsageInTot, Other),
        (Constraints, Condition), (Licenses, Condition), (Exclusive, Other), (SubmitLine, Command), (JobName, Free),
    ]
};

const FREE: &str = "admincomment comment container extra stderr stdin stdout systemcomment";
/// How the names of the remaining fields begin.
const OTHER: &str = "ave blockid consumedenergy dbindex derivedexitcode failednode layout max mcslabel min \
                     originalsluid oversubscribe planned qosr req reservationid reserved restarts resv \
                     segmentsize sluid tresusage wckeyid";

#[derive(Debug, Clone)]
pub struct SacctColumn {
    pub name: String,
    pub field: Option<Field>,
    pub shape: FieldShape,
}

impl SacctColumn {
    /// One of sacct's fields, in any case, and with or without a width such as `%30`.
    pub fn named(name: &str) -> Option<Self> {
        let name = name.split('%').next().unwrap_or_default().trim();
        let lower = name.to_ascii_lowercase();
        let kept = KEPT.iter().find(|(field, _)| format!("{field:?}").eq_ignore_ascii_case(name));
        let shape = match kept {
            Some((_, shape)) => *shape,
            None if lower == "workdir" => FieldShape::Path,
            None if FREE.split(' ').any(|free| free == lower) => FieldShape::Free,
            None if OTHER.split(' ').any(|start| lower.starts_with(start)) => FieldShape::Other,
            None => return None,
        };
        Some(Self { name: name.to_owned(), field: kept.map(|(field, _)| *field), shape })
    }

    /// A field of a later release could hold anything.
    pub fn unknown(name: &str) -> Self {
        Self { name: name.to_owned(), field: None, shape: FieldShape::Free }
    }

    /// Whether a wrong value here would change who is charged for what.
    pub fn matters(&self) -> bool {
        use FieldShape::{Command, Condition, Free, Nodes, Other};
        self.field.is_some() && ![Free, Command, Condition, Nodes, Other].contains(&self.shape)
    }
}

impl FieldShape {
    pub fn is_typed_by_users(self) -> bool {
        matches!(self, Self::Free | Self::Path | Self::Command)
    }

    pub fn may_hold(self, delimiter: &str) -> bool {
        let marks = match self {
            Self::Id => "_+.[],-%:",
            Self::Time => "-: +",
            Self::Duration => "-:._",
            Self::Count => "._",
            Self::State => " _",
            Self::Exit => ":",
            Self::Tres => ",=/:._-",
            Self::Name => "-_.",
            Self::Names => ",-_.",
            Self::Nodes => ",[]-_. ",
            Self::Other => ",=/:._- ",
            Self::Condition => "&|,;*:@[]()!=._-",
            Self::Path | Self::Free | Self::Command => return true,
        };
        delimiter.chars().all(|c| marks.contains(c))
    }

    /// How odd `text` would be as such a field; `None` if it cannot be one.
    pub fn oddness(self, text: &str) -> Option<u32> {
        let fits = |fits: bool| fits.then_some(0);
        let is_word = |text: &str| text.chars().all(|c| c.is_alphanumeric() || "-_.,@".contains(c));
        match self {
            Self::Free => Some(0),
            Self::Path => Some(if text.is_empty() || text.starts_with('/') { 0 } else { 2 }),
            // This keeps the line's first words out of the field before it, which may be stored.
            Self::Command => {
                let program = text.split(' ').next().unwrap_or_default().rsplit('/').next().unwrap_or_default();
                let is_slurms = text.is_empty() || ["sbatch", "srun", "salloc", "scrontab"].contains(&program);
                Some(if is_slurms && !text[..text.find(' ').unwrap_or(text.len())].contains('|') { 0 } else { 2 })
            }
            _ if text.contains('\n') => None,
            Self::Condition => Some(if text.contains(' ') { 2 } else { 0 }),
            Self::Id => fits(values::JobId::read(text).is_some()),
            Self::Time => fits(clock::Stamp::read(text).is_some()),
            Self::Duration => values::duration(text).map(|_| u32::from(text.matches(':').count() == 1)),
            Self::Exit => fits(
                text.is_empty()
                    || text.split_once(':').is_some_and(|(a, b)| amounts::whole(a).and(amounts::whole(b)).is_some()),
            ),
            Self::Count => fits(values::count(text).is_some()),
            Self::State => fits(values::state(text).is_some()),
            Self::Tres => amounts::tres(text).map(|tres| {
                let is_whole = text.is_empty() || tres.get(crate::model::tres::CPU).is_some();
                u32::from(!text.split(',').is_sorted()) + 2 * u32::from(!is_whole)
            }),
            Self::Name | Self::Names => Some(if is_word(text) { 0 } else { 2 }),
            Self::Nodes if text.is_empty() || text == "None assigned" => Some(0),
            Self::Nodes => (text.matches('[').count() == text.matches(']').count())
                .then(|| u32::from(!text.split(',').all(|node| node.contains(|c: char| c.is_ascii_digit())))),
            Self::Other => Some(0),
        }
    }
}
