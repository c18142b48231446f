//! Single values of sacct's text. Each reader gives `None` for text that it cannot read, and `Some(None)` for
//! Slurm's ways of saying that there is no value.

use crate::model::amounts::{self, whole};
use crate::model::time;

const NOTHING: [&str; 7] = ["Unknown", "None", "UNLIMITED", "Partition_Limit", "INVALID", "N/A", "(null)"];

pub fn is_nothing(text: &str) -> bool {
    text.is_empty() || NOTHING.iter().any(|word| word.eq_ignore_ascii_case(text))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JobPart {
    Whole,
    /// `123_4`
    Task(i64),
    /// `123_[5-9%2]`: the tasks that have not been split off yet.
    Tasks,
    /// `123+1`
    Component(i64),
    /// `123.batch`
    Step,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct JobId {
    pub number: i64,
    pub part: JobPart,
}

impl JobId {
    pub fn read(text: &str) -> Option<Self> {
        let (number, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
        let is_made_of = |text: &str, marks: &str| text.chars().all(|c| c.is_ascii_digit() || marks.contains(c));
        let part = match rest.as_bytes() {
            [] => JobPart::Whole,
            // sacct shortens a long list with dots, or just drops its end.
            [b'_', b'[', ..] => is_made_of(rest[2..].trim_end_matches(']'), ",-:%.").then_some(JobPart::Tasks)?,
            _ if let Some((own, step)) = rest.split_once('.') => {
                let is_step = !step.is_empty() && step.chars().all(|c| c.is_ascii_alphanumeric() || c == '+');
                (is_step && is_made_of(own, "_+")).then_some(JobPart::Step)?
            }
            [b'_', ..] => JobPart::Task(whole(&rest[1..])?),
            [b'+', ..] => JobPart::Component(whole(&rest[1..])?),
            _ => return None,
        };
        Some(Self { number: whole(number)?, part })
    }
}

/// The tasks that a label such as `123_[5-9%2]` stands for. `Err` has those that are left of a list that sacct cut short.
pub fn pending_tasks(label: &str) -> Option<Result<i64, i64>> {
    let list = label.split_once("_[")?.1;
    let count = |list| amounts::array_tasks(list).map(|(tasks, _)| tasks);
    let complete =
        list.strip_suffix(']').filter(|list| !list.contains('.')).or(list.split_once('%').map(|(list, _)| list));
    let before_cut = || list.split('.').next()?.rsplit_once(',').and_then(|(whole, _)| count(whole));
    Some(complete.and_then(count).ok_or_else(|| before_cut().unwrap_or(0) + 1))
}

pub fn count(text: &str) -> Option<Option<i64>> {
    match amounts::count(text) {
        Some(count) => Some(amounts::if_set(count)),
        None => is_nothing(text).then_some(None),
    }
}

/// `[days-]hours:minutes:seconds` or `minutes:seconds[.fraction]`, in seconds.
pub fn duration(text: &str) -> Option<Option<i64>> {
    let clock = text.split_once('.').filter(|(_, fraction)| whole(fraction).is_some()).map_or(text, |(clock, _)| clock);
    // sacct prints none of the shorter forms, so a column of plain numbers is not taken for one of durations.
    let colons = clock.bytes().filter(|&byte| byte == b':').count();
    let is_printed = colons == 2 || (colons == 1 && !clock.contains('-'));
    time::duration(clock).filter(|_| is_printed).map(Some).or_else(|| is_nothing(text).then_some(None))
}

/// The state without who cancelled the job.
pub fn state(text: &str) -> Option<&str> {
    let (state, by) =
        text.split_at(text.bytes().take_while(|byte| byte.is_ascii_alphabetic() || *byte == b'_').count());
    let is_actor = |actor: &str| !actor.is_empty() && actor.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
    (by.is_empty() || by == "+" || by.strip_prefix(" by ").is_some_and(is_actor)).then_some(state)
}

/// `ReqMem` for the whole job, in MiB. Before 21.08 it ends in `c` for each CPU, or `n` for each node.
pub fn requested_memory(text: &str, cpus: Option<i64>, nodes: Option<i64>) -> Option<Option<i64>> {
    /// Some releases printed their per-CPU mark as part of the number.
    const PER_CPU_MARK: i64 = 1 << 31;
    if is_nothing(text) {
        return Some(None);
    }
    let size = text.trim_end_matches(['c', 'n', '?']);
    let (each, times) = match (amounts::mebibytes(size)?, &text[size.len()..]) {
        (marked, "n") if (PER_CPU_MARK..2 * PER_CPU_MARK).contains(&marked) => (marked - PER_CPU_MARK, cpus),
        (each, "c") => (each, cpus),
        (each, "n") => (each, nodes),
        (all, _) => (all, Some(1)),
    };
    Some(times.and_then(|times| times.checked_mul(each)).filter(|&mebibytes| mebibytes > 0))
}
