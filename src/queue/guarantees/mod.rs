//! When a group had eligible jobs waiting that would have fitted within its guaranteed nodes.

pub mod words;

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::engine::data::ClusterData;
use crate::engine::view::RunView;
use crate::model::Text;
use crate::model::amounts::whole;
use crate::model::error::{Error, Result};
use crate::model::guarantee::Guarantee;
use crate::model::run_fields::RunFields;
use crate::model::time::{MINUTE, Time, Window};
use crate::model::tres::{NODE, Tres};
use crate::store::scan::StoredRun;

/// Slurm's default `sched_interval`: a job can wait this long for a free node while nothing is wrong.
const DEFAULT_INTERVAL: i64 = MINUTE;
/// However often the scheduler runs, a node takes some seconds to pass from one job to the next.
const LEAST_DELAY: i64 = 5;

#[derive(Debug, Clone)]
pub struct Shortfalls {
    /// The part of the window asked for that the stored jobs cover.
    pub window: Window,
    /// A wait or a stretch of at most so many seconds is no miss.
    pub scheduler_delay: i64,
    /// One for each guarantee, in order.
    pub rows: Vec<Shortfall>,
    pub notes: Vec<String>,
}

#[derive(Debug, Clone)]
pub struct Shortfall {
    pub guarantee: Guarantee,
    /// In order of time.
    pub episodes: Vec<Episode>,
}

/// An unbroken stretch in which a guarantee was missed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Episode {
    pub window: Window,
    /// At each moment, the nodes that the fitting jobs asked for, up to the unused part of the guarantee.
    pub node_seconds: i64,
}

impl Shortfall {
    pub fn seconds(&self) -> i64 {
        self.episodes.iter().map(|episode| episode.window.seconds()).sum()
    }

    pub fn node_seconds(&self) -> i64 {
        self.episodes.iter().map(|episode| episode.node_seconds).sum()
    }

    pub fn longest(&self) -> Option<&Episode> {
        self.episodes.iter().rev().max_by_key(|episode| episode.window.seconds())
    }
}

/// What matters of one run.
#[derive(Clone, Copy)]
struct WaitAndRun {
    waiting: Option<Window>,
    running: Option<Window>,
    has_eligible: bool,
    nodes: Option<i64>,
    /// More than one for the waiting tasks of an array.
    jobs: i64,
}

impl WaitAndRun {
    fn of(view: &RunView, run: &StoredRun) -> Self {
        Self {
            waiting: view.wait(run).map(|wait| wait.clip(Window::new(Time::DAWN, view.cluster.as_of))),
            running: view.span(run).filter(|span| span.seconds() > 0),
            has_eligible: run.eligible().is_some(),
            nodes: run.nodes().filter(|&nodes| nodes > 0).or_else(|| Tres::from_stored(run.tres_req()).get(NODE)),
            jobs: run.array_pending().unwrap_or(1).max(1),
        }
    }
}

/// A guarantee covers the account's descendants, as the tree stood at the end of `window`.
pub fn shortfalls(data: &ClusterData, guarantees: &[Guarantee], window: Window) -> Result<Shortfalls> {
    let cluster = &data.cluster;
    let (guarantees, covering) = cover(data, guarantees, window.to)?;
    let begin = || vec![Vec::new(); guarantees.len()];
    let view = data.view()?;
    let parts = data.fold_rows(window, begin, |runs, run| {
        for &index in covering.get(view.account(run)).into_iter().flatten() {
            runs[index].push(WaitAndRun::of(&view, run));
        }
    })?;
    let all = || parts.iter().flatten().flatten();
    let has_eligible = all().any(|run| run.has_eligible);
    let interval = cluster.settings.at(window.to).rules.scheduler_parameters.get("sched_interval");
    let scheduler_delay = interval.and_then(|seconds| whole(seconds)).unwrap_or(DEFAULT_INTERVAL).max(LEAST_DELAY);
    let row = |(index, guarantee): (usize, Guarantee)| {
        let runs = parts.iter().flat_map(|part| &part[index]);
        let runs = runs.filter(|run| run.has_eligible || !has_eligible || run.running.is_some());
        Shortfall { episodes: episodes(guarantee.nodes.into(), runs, window, scheduler_delay), guarantee }
    };
    let mut notes = notes(all().filter(|run| run.running.is_some())).map_err(|error| error.at(&cluster.name))?;
    notes.extend(data.outside_note(window));
    let rows = guarantees.into_iter().enumerate().map(row).collect();
    let covered = Some(window.clip(data.extent())).filter(|covered| covered.seconds() > 0);
    Ok(Shortfalls { window: covered.unwrap_or(window), scheduler_delay, rows, notes })
}

/// The places of the guarantees that cover each account.
type Covering = HashMap<Text, Vec<usize>>;

/// The guarantees under their accounts' stored names.
fn cover(data: &ClusterData, guarantees: &[Guarantee], at: Time) -> Result<(Vec<Guarantee>, Covering)> {
    let tree = data.cluster.roster.tree_at(at);
    let accounts: Vec<_> = tree.indexes().filter(|&assoc| !tree.association(assoc).is_user()).collect();
    let name = |assoc| &tree.association(assoc).account;
    let (mut named, mut covering) = (Vec::new(), Covering::default());
    for (index, guarantee) in guarantees.iter().enumerate() {
        let top = accounts.iter().find(|&&assoc| name(assoc).eq_ignore_ascii_case(&guarantee.account));
        let &top = top
            .ok_or_else(|| Error::unknown("account", &guarantee.account, accounts.iter().map(|&assoc| name(assoc))))?;
        named.push(Guarantee { account: name(top).clone(), nodes: guarantee.nodes });
        for &assoc in accounts.iter().filter(|&&assoc| tree.path_up(assoc).any(|up| up == top)) {
            covering.entry(name(assoc).clone()).or_default().push(index);
        }
    }
    Ok((named, covering))
}

fn notes<'a>(started: impl Iterator<Item = &'a WaitAndRun> + Clone) -> Result<Vec<String>> {
    let unsized_runs = started.clone().filter(|run| run.nodes.is_none()).count();
    if unsized_runs > 0 && unsized_runs == started.clone().count() {
        return Err(Error::new("the stored jobs do not say how many nodes they had")
            .hint("sacct gives them as NNodes or AllocTRES; an SWF trace has none"));
    }
    let undated = started.filter(|run| !run.has_eligible).count();
    let notes = [
        (unsized_runs, "no node count, and count as one node"),
        (undated, "no eligible time, and count as waiting from their submission, holds and dependencies included"),
    ];
    Ok(notes
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, what)| format!("{count} of the runs have {what}"))
        .collect())
}

/// Steps through every moment at which a job began or ceased to wait or run.
fn episodes<'a>(
    guaranteed: i64,
    runs: impl Iterator<Item = &'a WaitAndRun>,
    window: Window,
    delay: i64,
) -> Vec<Episode> {
    // The time; the size of the waiting jobs, or 0 for running ones; the change in nodes.
    let mut changes: Vec<(Time, i64, i64)> = Vec::new();
    for run in runs {
        let nodes = run.nodes.unwrap_or(1).clamp(1, u32::MAX.into());
        // A stream of jobs that each start promptly must not add up to one long stretch.
        let waiting = run.waiting.filter(|wait| wait.seconds() > delay);
        for (span, size, total) in [(run.running, 0, nodes), (waiting, nodes, nodes * run.jobs.min(1 << 24))] {
            if let Some(span) =
                span.map(|span| span.clip(window)).filter(|span| span.seconds() > 0 && size <= guaranteed)
            {
                changes.extend([(span.from, size, total), (span.to, size, -total)]);
            }
        }
    }
    changes.sort_unstable();
    let (mut nodes, mut episodes) = (BTreeMap::<i64, i64>::new(), Vec::<Episode>::new());
    for pair in changes.windows(2) {
        let ((from, size, change), to) = (pair[0], pair[1].0);
        *nodes.entry(size).or_default() += change;
        let room = guaranteed - nodes.get(&0).unwrap_or(&0);
        if from == to || room <= 0 {
            continue;
        }
        let node_seconds = nodes.range(1..=room).map(|(_, nodes)| nodes).sum::<i64>().min(room) * (to - from);
        match episodes.last_mut() {
            _ if node_seconds == 0 => {}
            Some(last) if last.window.to == from => {
                (last.window.to, last.node_seconds) = (to, last.node_seconds + node_seconds);
            }
            _ => episodes.push(Episode { window: Window::new(from, to), node_seconds }),
        }
    }
    episodes.retain(|episode| episode.window.seconds() > delay);
    episodes
}
