//! Usage as a PBS scheduler counts it: an expression over what each job used, decayed in steps.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::charged::ChargedRun;
use super::data::ClusterData;
use super::decayed::DecayedUsage;
use crate::model::cluster::Cluster;
use crate::model::error::Result;
use crate::model::time::{Time, Window};
use crate::model::tree::AssocIndex;
use crate::model::tres::CPU;
use crate::policy::charge::Charge;
use crate::policy::expression::Expression;
use crate::policy::formula::pbs::{LEAST_USAGE, Staircase};

/// The scheduler's rules at one time.
pub struct PbsRules {
    usage: Expression,
    pub stairs: Staircase,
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
        Some(Self { usage: Expression::parse(&pbs.usage).unwrap_or(Expression::Number(0.0)), stairs })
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
        let (rate, mut from) = (self.rate(run), run.span.from);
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
    fn readings(&self, data: &ClusterData, instants: &[Time]) -> Result<Vec<Vec<f64>>> {
        let window = Window::new(self.stairs.horizon(instants[0]), instants[instants.len() - 1]);
        let parts = data.fold(window, HashMap::<(AssocIndex, Time), f64>::default, |charges, run| {
            let Some(assoc) = run.assoc else { return };
            self.spread(run, instants, |end, charge| *charges.entry((assoc, end)).or_default() += charge);
        })?;
        let mut charges = BTreeMap::<(AssocIndex, Time), f64>::new();
        parts.into_iter().flatten().for_each(|(key, charge)| *charges.entry(key).or_default() += charge);
        let readings = |assoc| {
            let mut own = charges.range((assoc, Time::DAWN)..=(assoc, Time::NEVER)).peekable();
            let (mut usage, mut since) = (LEAST_USAGE, Time::DAWN);
            let mut advance = |to: Time, charge: f64| {
                (usage, since) = ((usage * self.stairs.kept(since, to)).max(LEAST_USAGE) + charge, to);
                usage
            };
            let reading = |&instant: &Time| {
                while let Some(((_, end), charge)) = own.next_if(|((_, end), _)| *end <= instant) {
                    advance(*end, *charge);
                }
                // The scheduler does not save a leaf that has only the least, so it adds nothing to its groups.
                Some(advance(instant, 0.0)).filter(|&usage| usage > LEAST_USAGE).unwrap_or(0.0)
            };
            instants.iter().map(reading).collect()
        };
        Ok(data.cluster.roster.indexes().map(readings).collect())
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
    for era in instants.chunk_by(|a, b| cluster.settings.index_at(*a) == cluster.settings.index_at(*b)) {
        let Some(rules) = PbsRules::at(cluster, era[0]) else { return Ok(None) };
        let by_assoc = rules.readings(data, era)?;
        for (place, &instant) in era.iter().enumerate() {
            counts.push((instant, by_assoc.iter().map(|own| Charge { settled: own[place], fresh: 0.0 }).collect()));
        }
    }
    Ok(Some(DecayedUsage { counts }))
}

/// What the logs cannot tell.
pub fn notes(data: &ClusterData, at: Time) -> Result<Vec<String>> {
    let cluster = &data.cluster;
    let Some((pbs, rules)) = cluster.settings.at(at).pbs.as_ref().zip(PbsRules::at(cluster, at)) else {
        return Ok(Vec::new());
    };
    let mut notes = Vec::from_iter(pbs.assumed.then(|| crate::model::pbs::assumption(&cluster.name)));
    if !pbs.assumed && !pbs.is_on {
        notes.push(format!("fair_share is off on {}, so its scheduler does not use these numbers", cluster.name));
    }
    if pbs.decayed_at.is_none() {
        notes.push(format!(
            "the logs do not tell when usage decays; steps are counted from {}, unless `import pbs --last-decay` says",
            rules.stairs.some_step.spoken(cluster.zone)
        ));
    }
    let open = data.store.open_runs(&cluster.name)?;
    let running = open.iter().filter(|run| run.start.is_some_and(|start| start < at)).count();
    if running > 0 && rules.usage.mentions("cput") {
        notes.push(format!("the cput of running jobs ({running}) is not logged until they end, and is not counted"));
    }
    Ok(notes)
}
