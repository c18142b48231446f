//! The rows of a budget sheet that give a job back.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::entry::{CARRY, KnownClusters, date};
use crate::model::Text;
use crate::model::cluster::Cluster;
use crate::model::error::{Error, Result};
use crate::model::refund::{JobRun, Refund};
use crate::model::time::{DAY, Time};
use crate::model::tree::AssocIndex;
use crate::model::tres::CPU;
use crate::model::units::Hours;
use crate::source::sheet::{Faults, SheetRow};

/// Someone who copies a job's hours from a table has them rounded.
const ROUNDING: Hours = Hours(0.5);

/// The stored jobs. A cluster is given by its place among those that the sheet is read against.
pub trait Jobs {
    /// The runs that held resources, of the jobs, arrays and heterogeneous jobs with these ids.
    fn runs(&self, cluster: usize, ids: &BTreeSet<i64>) -> Result<Vec<JobRun>>;
    fn charged(&self, cluster: usize, runs: &[JobRun], tres: &str) -> Result<Hours>;
    /// A fault, if no cluster has a `user`, `partition` or `qos` of that name, nor ever ran a job under it.
    fn unknown(&self, column: &str, name: &str) -> Result<Option<Error>>;
}

/// A row, before its job is looked for.
struct Claim<'a> {
    line: usize,
    account: Text,
    job: &'a str,
    id: i64,
    /// The clusters on which the job may be.
    scope: Vec<usize>,
    tres: Option<Text>,
    hours: Option<Hours>,
    from: Option<Time>,
}

pub fn read(rows: &[SheetRow], clusters: &KnownClusters, jobs: &impl Jobs, faults: &mut Faults) -> Result<Vec<Refund>> {
    let mut claims = Vec::new();
    for row in rows {
        if !faults.is_full() {
            claims.extend(Claim::of(row, clusters, faults));
        }
    }
    let mut stored = HashMap::<(usize, i64), Vec<JobRun>>::default();
    for member in clusters.everyone() {
        let ids: BTreeSet<i64> =
            claims.iter().filter(|claim| claim.scope.contains(&member)).map(|claim| claim.id).collect();
        for run in if ids.is_empty() { Vec::new() } else { jobs.runs(member, &ids)? } {
            for id in [Some(run.job_id), run.whole_id.filter(|&whole| whole != run.job_id)].into_iter().flatten() {
                stored.entry((member, id)).or_default().push(run.clone());
            }
        }
    }
    let mut refunds = Vec::<Refund>::new();
    // For each run, the places in `refunds` of those that give it back.
    let mut given = HashMap::<(usize, Text, Time), Vec<usize>>::default();
    for claim in claims {
        let Some((member, runs)) = faults.check(claim.line, claim.find(clusters, &stored)) else { continue };
        let Some(part) = faults.check(claim.line, claim.part(member, &runs, jobs)) else { continue };
        let Claim { line, account, job, tres, from, .. } = claim;
        let refund =
            Refund { line, account, cluster: clusters[member].name.clone(), job: job.into(), tres, from, part, runs };
        for run in &refund.runs {
            let others = given.entry((member, run.label.clone(), run.span.from)).or_default();
            if let Some(other) = others.iter().map(|&other| &refunds[other]).find(|other| overlap(other, &refund)) {
                faults.add(line, Error::new(format!("job {job} is refunded twice: also on line {}", other.line)));
            }
            others.push(refunds.len());
        }
        refunds.push(refund);
    }
    Ok(refunds)
}

fn overlap(one: &Refund, other: &Refund) -> bool {
    one.tres.as_ref().zip(other.tres.as_ref()).is_none_or(|(ours, theirs)| one.covers(theirs) || other.covers(ours))
}

impl<'a> Claim<'a> {
    /// Notes every fault of the row, not only its first.
    fn of(row: &SheetRow<'a>, clusters: &KnownClusters, faults: &mut Faults) -> Option<Self> {
        let (line, job, word) = (row.line, row.text("job"), row.word("tres"));
        // Some programs save a column of ids with gaps as floats, and `123[]` is PBS's name for a whole array.
        let job = job.strip_suffix(".0").or(job.split_once("[]").map(|(array, _)| array)).unwrap_or(job);
        let named = faults.check(line, clusters.named(row.text("cluster")));
        let scope = named.clone().filter(|named| !named.is_empty()).unwrap_or_else(|| clusters.everyone());
        let account = faults.check(line, clusters.account(row.text("account"), &scope));
        let id = faults.check(line, job_id(job));
        let tres = faults.check(line, (!word.is_empty()).then(|| clusters.tres(&word, &scope)).transpose());
        let hours = faults.check(line, hours(row));
        let zone = clusters.zone(named.as_deref().unwrap_or_default());
        let from = faults.check(line, date(row, "from", zone));
        let recurs = !["", "once"].contains(&row.word("period").as_str());
        let stray = ["until", "budget"].into_iter().chain(CARRY).find(|column| !row.text(column).is_empty());
        if let Some(column) = recurs.then_some("period").or(stray) {
            faults.add(line, Error::new(format!("a refund is given once, and has no {column}")));
        }
        let (hours, tres) = (hours?, tres?);
        let tres = tres.or(hours.map(|_| CPU.into()));
        Some(Self { line, account: account?, job, id: id?, scope: named.and(Some(scope))?, tres, hours, from: from? })
    }

    /// The cluster that ran the job, and its runs.
    fn find(
        &self,
        clusters: &KnownClusters,
        stored: &HashMap<(usize, i64), Vec<JobRun>>,
    ) -> Result<(usize, Vec<JobRun>)> {
        let (job, mut found, mut stranger) = (self.job, Vec::new(), None);
        for &member in &self.scope {
            let cluster = &clusters[member];
            let named = stored.get(&(member, self.id)).into_iter().flatten().filter(|run| self.names(run));
            let (own, others): (Vec<JobRun>, Vec<JobRun>) =
                named.cloned().partition(|run| is_below(cluster, run, &self.account));
            let payer = |run: &JobRun| run.payer.map_or("no account", |payer| &cluster.roster.latest(payer).account);
            stranger = stranger.or(others.first().map(payer));
            found.extend((!own.is_empty()).then_some((member, own)));
        }
        match (found.pop(), stranger) {
            (Some(_), _) if !found.is_empty() => {
                Err(Error::new(format!("{} has a job {job} on several clusters", self.account))
                    .hint("name one in the column `cluster`"))
            }
            (Some((member, runs)), _) => Ok((member, self.meant(runs)?)),
            (None, Some(payer)) => {
                Err(Error::new(format!("job {job} was charged to {payer}, not to {}", self.account)))
            }
            (None, None) => Err(Error::new(format!("unknown job {job}: the store has no run of it"))
                .hint("a newer job needs another pull or import")),
        }
    }

    /// PBS's labels end in the server's name, which people leave out.
    fn names(&self, run: &JobRun) -> bool {
        let rest = run.label.strip_prefix(self.job);
        self.job.parse() == Ok(self.id) || rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    }

    /// Slurm uses an id again when its counter wraps or is reset. The refund's date then tells which job is meant.
    fn meant(&self, mut runs: Vec<JobRun>) -> Result<Vec<JobRun>> {
        runs.sort_by(|a, b| (&a.label, a.submit, a.span.from).cmp(&(&b.label, b.submit, b.span.from)));
        let is_reuse = |pair: &&[JobRun]| {
            pair[0].label == pair[1].label && pair[0].is_last && pair[1].submit > pair[0].span.to + DAY
        };
        let reuses: Vec<Time> = runs.windows(2).filter(is_reuse).map(|pair| pair[1].submit).collect();
        if reuses.is_empty() {
            return Ok(runs);
        }
        let Some(from) = self.from else {
            return Err(Error::new(format!("several jobs have had the id {}", self.job))
                .hint("give the refund a date in `from`; it is then of the last one by that day"));
        };
        let reuses_by = |time: Time| reuses.iter().filter(|&&reuse| reuse <= time).count();
        runs.retain(|run| reuses_by(run.submit) == reuses_by(from + DAY - 1));
        Ok(runs)
    }

    fn part(&self, member: usize, runs: &[JobRun], jobs: &impl Jobs) -> Result<f64> {
        let (Some(hours), Some(tres), job) = (self.hours, &self.tres, self.job) else { return Ok(1.0) };
        let whole = "leave hours empty to give back all of it";
        if runs.iter().any(|run| run.is_running) {
            return Err(Error::new(format!("job {job} is still running, so its charge is not known yet")).hint(whole));
        }
        let charged = jobs.charged(member, runs, tres)?;
        if hours > charged + ROUNDING {
            return Err(Error::new(format!("job {job} was charged only {:.1} hours of {tres}", charged.0)).hint(whole));
        }
        Ok((hours / charged).min(1.0))
    }
}

fn job_id(job: &str) -> Result<i64> {
    let digits = job.split(|c: char| !c.is_ascii_digit()).next().unwrap_or_default();
    digits.parse().map_err(|_| {
        Error::new(if job.is_empty() { "a refund names no job".into() } else { format!("'{job}' is not a job id") })
            .hint("write it in the column `job` as sacct shows it: 123, or 123_4 for an array's task")
    })
}

fn hours(row: &SheetRow) -> Result<Option<Hours>> {
    match row.number("hours")? {
        Some(hours) if hours <= 0.0 => {
            Err(Error::new("a refund's hours are above 0").hint("leave them empty to give back the whole job"))
        }
        hours => Ok(hours.map(Hours)),
    }
}

/// Whether the run was charged to `account` or to one below it, in the tree of its start or in today's.
fn is_below(cluster: &Cluster, run: &JobRun, account: &str) -> bool {
    let roster = &cluster.roster;
    [run.span.from, cluster.as_of].into_iter().any(|time| {
        let parent =
            |&assoc: &AssocIndex| Some(roster.parent_of(&roster.histories()[assoc].at(time))).filter(|&up| up != assoc);
        let mut path = std::iter::successors(run.payer, parent).take(roster.histories().len());
        path.any(|assoc| roster.latest(assoc).account == account)
    })
}
