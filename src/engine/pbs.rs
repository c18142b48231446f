//! Usage as a PBS scheduler counts it: an expression over what each job used, decayed in steps.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::charged::ChargedRun;
use super::data::ClusterData;
use super::decayed::DecayedUsage;
use crate::model::cluster::Cluster;
use crate::model::error::Result;
use crate::model::pbs::LEAST_USAGE;
use crate::model::reading::Reading;
use crate::model::time::{Time, Window};
use crate::model::tree::AssocIndex;
use crate::model::tres::CPU;
use crate::policy::charge::Charge;
use crate::policy::expression::Expression;
use crate::policy::formula::pbs::Staircase;

/// The scheduler's rules at one time.
pub struct PbsRules {
    usage: Expression,
    pub stairs: Staircase,
    /// When the `pbsfs` listing that usage starts from was taken. What ran before is in its figures.
    counted_from: Time,
}

impl PbsRules {
    /// `None` unless the cluster runs PBS.
    pub fn at(cluster: &Cluster, time: Time) -> Option<Self> {
        let settings = cluster.settings.at(time);
        let pbs = settings.pbs.as_ref()?;
        let factor = match settings.half_life {
            // Only a what-if makes the two differ.
            half_life if half_life == pbs.half_life() => pbs.decay_factor,
            0 => 1.0,
            half_life => 0.5_f64.powf(pbs.decay_time as f64 / half_life as f64),
        };
        let first_midnight = || Time::midnight(cluster.first_job.date(cluster.zone), cluster.zone);
        let stairs = Staircase {
            some_step: pbs.decayed_at.unwrap_or_else(first_midnight),
            interval: pbs.decay_time.max(1),
            factor,
        };
        let counted_from = cluster.reading_at(time).map_or(Time::DAWN, |reading| reading.at);
        Some(Self { usage: Expression::parse(&pbs.usage).unwrap_or(Expression::Number(0.0)), stairs, counted_from })
    }

    /// The log gives only a run's totals, which are spread evenly over it.
    pub fn rate(&self, run: &ChargedRun) -> f64 {
        let used = run.fields.tres_used();
        let amount = |name: &str| {
            let logged = used.split(',').find_map(|entry| entry.strip_prefix(name)?.strip_prefix('=')?.parse().ok());
            // These two are known of a job that is still running.
            logged.unwrap_or_else(|| match name {
                "walltime" => run.active_seconds(run.span),
                "ncpus" => run.priced.tres.count(CPU) as f64,
                _ => 0.0,
            })
        };
        self.usage.charge(&amount) / run.span.seconds() as f64
    }

    /// Calls `add` with the end and the charge of each part of `run`, cut at the steps and at `instants`.
    fn spread(&self, run: &ChargedRun, instants: &[Time], mut add: impl FnMut(Time, f64)) {
        let (rate, mut from) = (self.rate(run), run.span.from.max(self.counted_from));
        from = from.max(instants.first().map_or(from, |&first| self.stairs.horizon(first)));
        while let Some(&instant) = instants.get(instants.partition_point(|&instant| instant <= from))
            && from < run.span.to
            && rate > 0.0
        {
            let end = instant.min(self.stairs.next_step(from + 1));
            add(end, rate * (end.min(run.span.to) - from) as f64);
            from = end;
        }
    }

    /// What is left of `run` at `time`.
    pub fn left_of(&self, run: &ChargedRun, time: Time) -> f64 {
        let mut left = 0.0;
        self.spread(run, &[time], |end, charge| left += charge * self.stairs.kept(end, time));
        left
    }

    /// Each association's own usage at each of `instants`, which are in order.
    fn usage_at(&self, data: &ClusterData, start: Option<&Reading>, instants: &[Time]) -> Result<Vec<Vec<f64>>> {
        let window = Window::new(self.stairs.horizon(instants[0]).max(self.counted_from), instants[instants.len() - 1]);
        let parts = data.fold(window, HashMap::<(AssocIndex, Time), f64>::default, |charges, run| {
            let Some(assoc) = run.assoc else { return };
            self.spread(run, instants, |end, charge| *charges.entry((assoc, end)).or_default() += charge);
        })?;
        let mut charges = BTreeMap::<(AssocIndex, Time), f64>::new();
        parts.into_iter().flatten().for_each(|(key, charge)| *charges.entry(key).or_default() += charge);
        let of_assoc = |assoc: AssocIndex| {
            let mut own = charges.range((assoc, Time::DAWN)..=(assoc, Time::NEVER)).peekable();
            let (mut usage, mut since) = (start.map_or(LEAST_USAGE, |start| start.raw_usage[assoc]), self.counted_from);
            let mut advance = |to: Time, charge: f64| {
                (usage, since) = ((usage * self.stairs.kept(since, to)).max(LEAST_USAGE) + charge, to);
                usage
            };
            let at_instant = |&instant: &Time| {
                while let Some(((_, end), charge)) = own.next_if(|((_, end), _)| *end <= instant) {
                    advance(*end, *charge);
                }
                // The scheduler does not save a leaf that has only the least, so it adds nothing to its groups.
                Some(advance(instant, 0.0)).filter(|&usage| usage > LEAST_USAGE).unwrap_or(0.0)
            };
            instants.iter().map(at_instant).collect()
        };
        Ok(data.cluster.roster.indexes().map(of_assoc).collect())
    }
}

/// The scheduler's counter at `instants`; `None` unless the cluster runs PBS. The settings of an instant are
/// applied to all the time before it.
pub fn usage(data: &ClusterData, instants: &[Time]) -> Result<Option<DecayedUsage>> {
    let (cluster, mut instants) = (&data.cluster, instants.to_vec());
    instants.sort();
    instants.dedup();
    if cluster.settings.last().value.pbs.is_none() {
        return Ok(None);
    }
    let mut counts = Vec::new();
    let basis = |at: &Time| (cluster.settings.index_at(*at), cluster.reading_at(*at).map(|reading| reading.at));
    for era in instants.chunk_by(|a, b| basis(a) == basis(b)) {
        let Some(rules) = PbsRules::at(cluster, era[0]) else { return Ok(None) };
        let by_assoc = rules.usage_at(data, cluster.reading_at(era[0]), era)?;
        for (place, &instant) in era.iter().enumerate() {
            counts.push((instant, by_assoc.iter().map(|own| Charge { settled: own[place], fresh: 0.0 }).collect()));
        }
    }
    Ok(Some(DecayedUsage { counts }))
}

/// Whether the factors at `at` rest on the accounting logs, whose usage is not what the scheduler charged.
pub fn is_estimate(cluster: &Cluster, at: Time) -> bool {
    cluster.settings.at(at).pbs.is_some() && cluster.reading_at(at).is_none_or(|reading| reading.at < at)
}

/// What a heading adds to say so.
pub fn estimate_mark(cluster: &Cluster, at: Time) -> &'static str {
    if is_estimate(cluster, at) { " (an estimate from PBS's logs)" } else { "" }
}

fn estimate_note(cluster: &Cluster, at: Time) -> String {
    match cluster.reading_at(at) {
        Some(reading) => format!(
            "the factors are an estimate: usage is from pbsfs up to {}, and from the accounting logs after that",
            reading.at.spoken(cluster.zone)
        ),
        None => "the factors are an estimate from the accounting logs, and can be far from the scheduler's; \
                 `import pbs --pbsfs` reads its own usage"
            .into(),
    }
}

/// What the logs cannot tell about the factors at `instants`.
pub fn notes(data: &ClusterData, instants: &[Time]) -> Result<Vec<String>> {
    let cluster = &data.cluster;
    let estimated = instants.iter().copied().filter(|&at| is_estimate(cluster, at)).max();
    let at = instants.iter().copied().max().unwrap_or(cluster.as_of);
    let Some((pbs, rules)) = cluster.settings.at(at).pbs.as_ref().zip(PbsRules::at(cluster, at)) else {
        return Ok(Vec::new());
    };
    let mut notes = Vec::from_iter(pbs.assumed.then(|| crate::model::pbs::assumption(&cluster.name)));
    if !pbs.assumed && !pbs.is_on {
        notes.push(format!("fair_share is off on {}, so its scheduler does not use these numbers", cluster.name));
    }
    let Some(estimated) = estimated else { return Ok(notes) };
    notes.push(estimate_note(cluster, estimated));
    if pbs.decayed_at.is_none() {
        notes.push(format!(
            "the logs do not tell when usage decays; steps are counted from {}, unless `import pbs --last-decay` says",
            rules.stairs.some_step.spoken(cluster.zone)
        ));
    }
    let open = data.store.open_runs(&cluster.name)?;
    let running = open.iter().filter(|run| run.start.is_some_and(|start| start < at)).count();
    if running > 0 && is_estimate(cluster, at) && rules.usage.mentions("cput") {
        notes.push(format!("the cput of running jobs ({running}) is not logged until they end, and is not counted"));
    }
    Ok(notes)
}
