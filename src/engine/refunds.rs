//! Which runs are refunded, by a row of the sheet or by the rule for node failures.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};

use super::charged::ChargedRun;
use super::data::ClusterData;
use crate::model::budget::Cap;
use crate::model::error::Result;
use crate::model::refund::{JobRun, Refund};
use crate::model::run_fields::RunFields;
use crate::model::time::{Time, Window};
use crate::model::units::{Hours, Seconds};
use crate::policy::budget::BudgetState;
use crate::policy::charge::weighted_seconds;

const NODE_FAIL: &str = "NODE_FAIL";
/// The states in which a job ends for good.
const FINAL: [&str; 5] = ["COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "OUT_OF_MEMORY"];

/// One cluster's refunds.
#[derive(Clone, Default)]
pub struct Refunds<'a> {
    /// By a run's start, which every scan reads anyway.
    by_start: HashMap<Time, Vec<(&'a JobRun, &'a Refund)>>,
    node_failures: bool,
}

/// What comes back of one run's use of one TRES.
#[derive(Clone, Copy)]
pub struct RunRefund<'a> {
    /// `None` for a node failure.
    pub row: Option<&'a Refund>,
    pub from: Time,
    pub part: f64,
}

impl RunRefund<'_> {
    /// The part of a run that comes back at once at `from`, and the part that comes back as it is charged.
    pub fn split(&self, span: Window) -> (Window, Window) {
        (span.clip(Window::new(Time::DAWN, self.from)), span.clip(Window::new(self.from, Time::NEVER)))
    }
}

impl<'a> Refunds<'a> {
    /// Those that the budgets of `data` give on `cluster`, which may be one that shares them.
    pub fn new(data: &'a ClusterData, cluster: &str) -> Self {
        let mut refunds = Self { node_failures: data.budgets.refunds_node_failures, ..Self::default() };
        let rows = data.budgets.sheet.iter().flatten().flat_map(|sheet| &sheet.refunds);
        for row in rows.filter(|row| row.cluster == cluster) {
            for run in &row.runs {
                refunds.by_start.entry(run.span.from).or_default().push((run, row));
            }
        }
        refunds
    }

    /// `window`, back to the start of each run whose refund is dated within it.
    pub fn widened(&self, window: Window) -> Window {
        let is_within = |row: &Refund| row.from.is_some_and(|from| (window.from..window.to).contains(&from));
        let runs = self.by_start.values().flatten().filter(|(_, row)| is_within(row));
        Window::new(runs.fold(window.from, |from, (run, _)| from.min(run.span.from)), window.to)
    }

    /// Whether `of` can give anything for the run.
    #[inline]
    pub fn has(&self, run: &ChargedRun) -> bool {
        (!self.by_start.is_empty() && self.by_start.contains_key(&run.span.from)) || self.is_node_failure(run)
    }

    #[inline]
    fn is_node_failure(&self, run: &ChargedRun) -> bool {
        self.node_failures && run.fields.state() == NODE_FAIL
    }

    /// A row comes before the rule, so that nothing is given back twice.
    pub fn of(&self, run: &ChargedRun, tres: &str) -> Option<RunRefund<'a>> {
        let mut alike = self.by_start.get(&run.span.from).into_iter().flatten();
        match alike.find(|(named, row)| is_same(named, run) && row.covers(tres)) {
            Some(&(_, row)) => Some(RunRefund { row: Some(row), from: row.from.unwrap_or(Time::DAWN), part: row.part }),
            None => self.is_node_failure(run).then_some(RunRefund { row: None, from: Time::DAWN, part: 1.0 }),
        }
    }
}

/// Says so if a refund without a date goes back to a period that is over, where its hours are of no use.
pub fn lapse_note(data: &ClusterData, states: &[BudgetState]) -> Option<String> {
    let (sheet, cluster) = (data.budgets.sheet.as_ref()?.as_ref().ok()?, &data.cluster);
    let undated = || sheet.refunds.iter().filter(|row| row.from.is_none() && row.cluster == cluster.name);
    let tree = undated().next().map(|_| cluster.roster.tree_at(cluster.as_of))?;
    let lapses = |row: &Refund, run: &JobRun, state: &BudgetState| {
        let is_drawn_on = run.payer.is_some_and(|payer| tree.path_up(payer).any(|up| up == state.assoc))
            && !state.budget.scope.is_narrowed()
            && row.covers(&state.budget.tres)
            && state.budget.grants[0].start() < run.span.to;
        let keeps_all = state.current.allowance.is_none_or(|grant| grant.carry.unspent == Some(Cap::All));
        run.span.from < state.current.window.from && !keeps_all && is_drawn_on
    };
    let is_lapsed = |row: &&Refund| row.runs.iter().any(|run| states.iter().any(|state| lapses(row, run, state)));
    let lapsed: Vec<&Refund> = undated().filter(is_lapsed).collect();
    let (last, earlier) = lapsed.split_last()?;
    let others = if earlier.is_empty() { String::new() } else { format!(" (as do {} more refunds)", earlier.len()) };
    Some(format!(
        "{}:{}: the refund of job {} has no date, so it goes back to a period that is over{others}, and its hours lapse \
         unless they are carried over. A date in `from` gives them to the period of that date",
        sheet.name, last.line, last.job
    ))
}

/// For two runs with the same start. The subjobs of a PBS array share one id.
fn is_same(named: &JobRun, run: &ChargedRun) -> bool {
    named.job_id == run.fields.job_id() && named.label == run.fields.job_label()
}

/// The runs that held resources, of the jobs, arrays and heterogeneous jobs with these ids.
pub fn runs_of(data: &ClusterData, ids: &BTreeSet<i64>) -> Result<Vec<JobRun>> {
    let (view, ids) = (data.view()?, ids.iter().copied().collect::<HashSet<i64>>());
    let parts = data.fold_rows(Window::ALWAYS, Vec::new, |found, run| {
        let (job_id, whole_id) = (run.job_id(), run.array_job_id().or(run.het_job_id()));
        if !ids.contains(&job_id) && whole_id.is_none_or(|whole| !ids.contains(&whole)) {
            return;
        }
        let Some(mut span) = view.span(run) else { return };
        if span.seconds() == 0 {
            // Only a site's own unit can have charged it, for the second in which it began.
            if data.cluster.units.is_empty() || run.tres_alloc().is_empty() {
                return;
            }
            span.to = span.from + 1;
        }
        found.push(JobRun {
            job_id,
            whole_id,
            label: run.job_label().into(),
            submit: run.submit().unwrap_or(span.from),
            span,
            payer: view.payer(run),
            is_last: FINAL.iter().any(|state| run.state().starts_with(state)),
            is_running: run.end().is_none() && view.lost_end(run).is_none(),
        });
    })?;
    Ok(parts.concat())
}

/// The hours of `tres` that `runs` were charged.
pub fn charged(data: &ClusterData, runs: &[JobRun], tres: &str) -> Result<Hours> {
    let Some(window) = runs.iter().map(|run| run.span).reduce(Window::joined) else { return Ok(Hours::ZERO) };
    let add = |sum: &mut f64, run: &ChargedRun| {
        if runs.iter().any(|named| named.span.from == run.span.from && is_same(named, run)) {
            *sum += run.tres_seconds(tres, run.span, weighted_seconds(run.priced.usage_factors, run.span));
        }
    };
    Ok(Seconds(data.fold_with_units(window, &[tres], || 0.0, add)?.into_iter().sum()).hours())
}
