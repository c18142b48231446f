//! Looks for the reason why Slurm's `RawUsage` is not ours.

use foldhash::HashSet;

use super::judge::Judge;
use super::{UsageCause, half_life, outage};
use crate::engine::charged::ChargedRun;
use crate::engine::data::ClusterData;
use crate::engine::stored_history::StoredHistory;
use crate::model::error::Result;
use crate::model::listing::Sshare;
use crate::model::time::{Time, Window};
use crate::model::tree::{AssocIndex, Tree};
use crate::policy::charge::{DecayClock, Reset};
use crate::policy::formula::snapshot::Snapshot;

/// What is left of a purged history is taken to be at most this many times today's usage, decayed.
const BUSIEST_PAST: f64 = 100.0;
/// Billing-seconds too few to show in any sum.
const NEGLIGIBLE: f64 = 1e-4;
/// The most that the odds of a reset fitting by chance may be.
const CHANCE: f64 = 0.01;
/// Where only one user or account differs, nothing but a reset takes this part of its usage.
const LARGE_LOSS: f64 = 0.25;
/// Up to this many users can each have had a reset of their own, even if they are most of the cluster.
const MOST_SEPARATE_RESETS: usize = 3;

/// The comparison so far.
struct Case<'a> {
    data: &'a ClusterData,
    snapshot: &'a Snapshot<'a>,
    judge: &'a Judge<'a>,
    /// By association: the usage is beyond the tolerance.
    differs: Vec<bool>,
}

/// One run's part in an association's usage.
struct Part {
    job_id: i64,
    span: Window,
    /// What is left of its charge.
    left: f64,
    /// What would be left at a rate of 1.
    unit: f64,
    has_other_weights: bool,
}

/// The runs behind the associations that differ.
struct Evidence {
    /// By association; those of a deleted association are with its nearest living ancestor.
    parts: Vec<Vec<Part>>,
    /// By association, whether or not it differs: the earliest start of a run that still counts.
    first_starts: Vec<Time>,
    /// Runs that still count may be missing before this time.
    missing_before: Option<Time>,
    /// Slurm has less for most users. Some reset fits almost any one of them, but a wrong setting is likelier.
    is_widespread: bool,
    clock: DecayClock,
    /// The jobs that are open past their time limit.
    overdue: HashSet<i64>,
}

/// By association: the cause of each difference, where one is found. `late` is as for `Judge::new`.
pub fn causes(data: &ClusterData, judge: &Judge, listing: &Sshare, late: i64) -> Result<Vec<Option<UsageCause>>> {
    let snapshot = judge.snapshot;
    let differs: Vec<bool> = snapshot.tree.indexes().map(|assoc| judge.usage_differs(assoc)).collect();
    if !differs.contains(&true) {
        return Ok(vec![None; differs.len()]);
    }
    // First, since too short a half-life looks like purged jobs, and too long a one like resets.
    if let Some(slurm) = half_life::fitting(data, judge, listing, late)? {
        let cause = UsageCause::HalfLife { slurm, ours: snapshot.settings.half_life };
        return Ok(differs.iter().map(|differs| differs.then(|| cause.clone())).collect());
    }
    if let Some(outage) = outage::fitting(data, judge, listing, late)? {
        return Ok(differs.iter().map(|differs| differs.then_some(UsageCause::Outage(outage))).collect());
    }
    Case { data, snapshot, judge, differs }.causes()
}

impl Case<'_> {
    fn causes(&self) -> Result<Vec<Option<UsageCause>>> {
        let (tree, evidence) = (&self.snapshot.tree, self.gather()?);
        let mut upwards: Vec<AssocIndex> = tree.walk().filter(|&assoc| self.differs[assoc]).collect();
        upwards.reverse();
        let mut causes = vec![None; tree.size()];
        for &assoc in &upwards {
            causes[assoc] = self.own_cause(assoc, &evidence);
        }
        let is_main = |assoc: AssocIndex| self.difference(assoc) <= self.difference(Tree::ROOT) / 2.0;
        for &assoc in upwards.iter().filter(|&&assoc| !evidence.is_widespread || is_main(assoc)) {
            self.merge_resets(assoc, &evidence, &mut causes);
        }
        for &assoc in &upwards {
            causes[assoc] = causes[assoc].take().or_else(|| self.cause_below(assoc, &causes));
        }
        Ok(causes)
    }

    /// The cause of the child that differs most in the same direction.
    fn cause_below(&self, account: AssocIndex, causes: &[Option<UsageCause>]) -> Option<UsageCause> {
        let weight = |child: AssocIndex| self.difference(child) * self.difference(account).signum();
        let children = self.snapshot.tree[account].children.iter().copied();
        let explained = children.filter(|&child| causes[child].is_some() && weight(child) > 0.0);
        causes[explained.max_by(|&a, &b| weight(a).total_cmp(&weight(b)))?].clone()
    }

    fn difference(&self, assoc: AssocIndex) -> f64 {
        self.judge.usage_difference(assoc)
    }

    /// The difference that the association's children do not account for, and by how much that can be out.
    fn own_difference(&self, assoc: AssocIndex) -> (f64, f64) {
        let children = &self.snapshot.tree[assoc].children;
        let below: f64 = children.iter().map(|&child| self.difference(child)).sum();
        let tolerance = self.judge.tolerance.below[assoc].max(self.judge.tolerance.above[assoc]);
        (self.difference(assoc) - below, self.judge.rounding * (children.len() + 1) as f64 + tolerance)
    }

    /// The usage that is no live child's: for an account, that of its deleted members.
    fn own_usage(&self, assoc: AssocIndex) -> f64 {
        let Snapshot { tree, raw_usage, .. } = self.snapshot;
        raw_usage[assoc] - tree[assoc].children.iter().map(|&child| raw_usage[child]).sum::<f64>()
    }

    fn gather(&self) -> Result<Evidence> {
        let (tree, at, settings) = (&self.snapshot.tree, self.snapshot.at, self.snapshot.settings);
        let clock = DecayClock::new(settings.half_life, settings.calc_period);
        let since = crate::audit::counted_since(self.snapshot).unwrap_or(Time::DAWN);
        let heirs: Vec<AssocIndex> =
            tree.indexes().map(|assoc| tree.path_up(assoc).find(|&up| tree[up].live).unwrap_or(Tree::ROOT)).collect();
        let step = |(parts, first_starts): &mut (Vec<(AssocIndex, Part)>, Vec<Time>), run: &ChargedRun| {
            let Some(assoc) = run.assoc.map(|assoc| heirs[assoc]) else { return };
            first_starts[assoc] = first_starts[assoc].min(run.span.from);
            let (span, rate) = (run.span.clip(Window::new(since, at)), run.priced.rate);
            let unit =
                if self.differs[assoc] { clock.charge_with(run.priced.usage_factors, span, at).total() } else { 0.0 };
            if unit * (rate.per_second + 1.0) > NEGLIGIBLE {
                let job_id = run.fields.job_id();
                parts.push((
                    assoc,
                    Part { job_id, span, left: unit * rate.per_second, unit, has_other_weights: rate.is_stored },
                ));
            }
        };
        let never = || vec![Time::NEVER; tree.size()];
        let found = self.data.fold(Window::new(since, at), || (Vec::new(), never()), step)?;
        let mut evidence = Evidence {
            parts: tree.indexes().map(|_| Vec::new()).collect(),
            first_starts: never(),
            is_widespread: self.is_widespread(),
            missing_before: self.missing_before()?.filter(|&start| since < start),
            overdue: self.data.runaways()?.into_iter().map(|runaway| runaway.job_id).collect(),
            clock,
        };
        for (parts, first_starts) in found {
            parts.into_iter().for_each(|(assoc, part)| evidence.parts[assoc].push(part));
            evidence.first_starts.iter_mut().zip(first_starts).for_each(|(first, other)| *first = other.min(*first));
        }
        Ok(evidence)
    }

    fn is_widespread(&self) -> bool {
        let users = || self.judge.users_with_usage();
        let lower = users().filter(|&assoc| self.differs[assoc] && self.difference(assoc) < 0.0).count();
        lower > MOST_SEPARATE_RESETS && 2 * lower > users().count()
    }

    /// Where stored history starts, unless it starts with the cluster's first job.
    fn missing_before(&self) -> Result<Option<Time>> {
        let history = StoredHistory::of(self.data)?;
        Ok((history.is_purged || !crate::audit::has_first_job(self.data)).then_some(history.start))
    }

    fn own_cause(&self, assoc: AssocIndex, evidence: &Evidence) -> Option<UsageCause> {
        let (parts, (difference, slack)) = (&evidence.parts[assoc], self.own_difference(assoc));
        // Slurm's own rows must add up, or else the figure is simply wrong.
        let is_alone = self.snapshot.tree[assoc].parent.is_some_and(|parent| {
            let (rest, slack) = self.own_difference(parent);
            self.judge.pairing.rows[parent].is_some() && rest.abs() > slack && (rest + difference).abs() <= slack
        });
        if difference.abs() <= slack || is_alone {
            return None;
        }
        let is_overdue = |part: &&Part| evidence.overdue.contains(&part.job_id);
        let overdue: Vec<&Part> = parts.iter().filter(is_overdue).collect();
        if difference < 0.0 && -difference <= overdue.iter().map(|part| part.left).sum::<f64>() + slack {
            return Some(UsageCause::Runaway { jobs: overdue.iter().map(|part| part.job_id).collect() });
        }
        // The stored billing lacks less than 1.
        let has_other_weights = parts.iter().any(|part| part.has_other_weights);
        if has_other_weights && difference.abs() <= parts.iter().map(|part| part.unit).sum::<f64>() + slack {
            return Some(UsageCause::Weights);
        }
        if difference > 0.0 {
            return self.older_history(assoc, evidence);
        }
        let key = self.snapshot.tree.association(assoc).key();
        if key.user.is_empty() || evidence.is_widespread {
            return None;
        }
        let times = self.reset_times(assoc, evidence)?;
        // A reset in the middle of a job can give almost any figure. So the fit must be too good for chance, or else
        // the loss too large for any other cause.
        let [before, fit, after] =
            [times.from - 1, times.from, times.to].map(|time| self.left_after_reset(assoc, evidence, time));
        let is_exact = (fit - (self.snapshot.raw_usage[assoc] + difference)).abs() <= slack;
        let is_telling = (is_exact && 2.0 * slack < CHANCE * (before - after))
            || -difference >= LARGE_LOSS * self.snapshot.raw_usage[assoc];
        is_telling.then_some(UsageCause::Reset { key, times })
    }

    /// What the association's own runs would have left after a `RawUsage=0` at `time`.
    fn left_after_reset(&self, assoc: AssocIndex, evidence: &Evidence, time: Time) -> f64 {
        let (at, clock) = (self.snapshot.at, &evidence.clock);
        let reset = Reset::manual(time, clock, at);
        let left = |part: &Part| match reset.apply(part.span) {
            rest if rest == part.span => part.left,
            rest if rest.seconds() == 0 => 0.0,
            rest => part.left * clock.charge(rest, at).total() / clock.charge(part.span, at).total(),
        };
        evidence.parts[assoc].iter().map(left).sum()
    }

    fn older_history(&self, assoc: AssocIndex, evidence: &Evidence) -> Option<UsageCause> {
        let (begins, all) = (evidence.missing_before?, self.snapshot.raw_usage[Tree::ROOT]);
        let existed = self.snapshot.tree.association(assoc).created.is_none_or(|created| created <= begins);
        let can_be_left = BUSIEST_PAST * all * evidence.clock.decay(self.snapshot.at - begins);
        let is_plausible = all == 0.0 || self.difference(assoc) <= can_be_left;
        (existed && is_plausible).then_some(UsageCause::OlderHistory { begins })
    }

    /// The times at which a `RawUsage=0` would have left the association's own runs with what Slurm shows.
    fn reset_times(&self, assoc: AssocIndex, evidence: &Evidence) -> Option<Window> {
        let (at, tree) = (self.snapshot.at, &self.snapshot.tree);
        let listed = |assoc: AssocIndex| self.judge.pairing.rows[assoc].map(|row| row.raw_usage);
        let wanted = listed(assoc)? - tree[assoc].children.iter().filter_map(|&child| listed(child)).sum::<f64>();
        let slack = self.own_difference(assoc).1;
        let since = crate::audit::counted_since(self.snapshot).unwrap_or(Time::DAWN);
        // What is left only falls as the time of the reset rises.
        let first = |is_reached: &dyn Fn(f64) -> bool| {
            let (mut low, mut high) = (since, at + 1);
            while low < high {
                let middle = low + (high - low) / 2;
                if is_reached(self.left_after_reset(assoc, evidence, middle)) {
                    high = middle
                } else {
                    low = middle + 1
                }
            }
            low
        };
        let (from, to) = (first(&|left| left <= wanted + slack), first(&|left| left < wanted - slack));
        // Off a period, the reset can have spared up to a period more of what ran then.
        let is_off_period = self.judge.tolerance.lag[Tree::ROOT] > 0.0 || self.judge.tolerance.below[Tree::ROOT] > 0.0;
        let to = if is_off_period && from <= at { to.max(from + 1) } else { to };
        (from < to).then_some(Window::new(from, to))
    }

    /// Where one `RawUsage=0` on an account accounts for all below it, and no single user's does, says so.
    fn merge_resets(&self, account: AssocIndex, evidence: &Evidence, causes: &mut [Option<UsageCause>]) {
        let tree = &self.snapshot.tree;
        let (own, slack) = self.own_difference(account);
        let differing = tree[account].children.iter().filter(|&&child| self.differs[child]).count();
        let is_telling = differing >= 2 || (own < -slack && -own >= LARGE_LOSS * self.own_usage(account));
        if tree.association(account).is_user() || self.difference(account) > 0.0 || !is_telling {
            return;
        }
        let mut below = vec![account];
        let mut common = Window::ALWAYS;
        let mut index = 0;
        while let Some(&assoc) = below.get(index) {
            let times = match &causes[assoc] {
                _ if !self.differs[assoc] => Some(Window::new(Time::DAWN, evidence.first_starts[assoc])),
                None | Some(UsageCause::Reset { .. }) => self.reset_times(assoc, evidence),
                Some(_) => None,
            };
            let Some(times) = times.map(|times| times.clip(common)).filter(|times| times.seconds() > 0) else { return };
            common = times;
            below.extend(&tree[assoc].children);
            index += 1;
        }
        let cause = UsageCause::Reset { key: tree.association(account).key(), times: common };
        below.into_iter().filter(|&assoc| self.differs[assoc]).for_each(|assoc| causes[assoc] = Some(cause.clone()));
    }
}
