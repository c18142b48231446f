//! Turns runs into what counters need: a payer, a span and a price.

use std::borrow::Borrow;
use std::collections::BTreeSet;

use foldhash::HashMap;

use super::view::RunView;
use crate::model::Text;
use crate::model::run_fields::RunFields;
use crate::model::time::{Time, Window};
use crate::model::tree::AssocIndex;
use crate::model::tres::{self, Tres};
use crate::model::units::Seconds;
use crate::policy::billing::{self, BillingRate};
use crate::policy::charge::UsageFactors;

/// The what-ifs that an edited `Cluster` does not tell by itself.
#[derive(Debug, Clone, Default)]
pub struct Overrides {
    pub has_half_life: bool,
    /// Partitions whose weights hold even against the billing that Slurm stored.
    pub repriced: BTreeSet<Text>,
    /// By job id and start, since the subjobs of a PBS array share one id.
    pub dropped_runs: BTreeSet<(i64, Time)>,
}

/// What runs with the same partition, QOS and allocation have in common.
pub struct PricedAllocation<'a> {
    pub tres: Tres,
    pub cpus: i64,
    pub gpus: i64,
    nodes: i64,
    mem_mib: i64,
    /// Slurm's integer, worked out where the source does not record it.
    billing: i64,
    pub rate: BillingRate,
    pub usage_factors: &'a UsageFactors,
}

impl PricedAllocation<'_> {
    pub fn nothing() -> Self {
        let (tres, rate) = (Tres::default(), BillingRate { per_second: 0.0, is_stored: false });
        Self { tres, cpus: 0, gpus: 0, nodes: 0, mem_mib: 0, billing: 0, rate, usage_factors: &[] }
    }

    pub fn usage_factor_at(&self, time: Time) -> f64 {
        let step = self.usage_factors.iter().rfind(|(from, _)| *from <= time);
        step.or(self.usage_factors.first()).map_or(1.0, |(_, factor)| *factor)
    }

    /// How many of a TRES each run holds. The usual ones need no lookup.
    #[inline]
    pub fn count(&self, name: &str) -> f64 {
        let count = match name {
            tres::CPU => self.cpus,
            tres::GPU => self.gpus,
            tres::NODE => self.nodes,
            tres::MEM => self.mem_mib,
            tres::BILLING => self.billing,
            _ => self.tres.count(name),
        };
        count as f64
    }
}

/// A run that held resources for more than zero seconds.
pub struct ChargedRun<'a> {
    /// The association that pays, if the tree has one for it.
    pub assoc: Option<AssocIndex>,
    pub span: Window,
    /// It carries on from a resize.
    pub is_resumed: bool,
    pub priced: &'a PricedAllocation<'a>,
    pub fields: &'a dyn RunFields,
    /// Its charges in those of the site's own units that the scan was asked for.
    pub units: &'a [UnitCharge<'a>],
}

/// A run's charge by one expression.
pub struct UnitCharge<'a> {
    pub unit: &'a str,
    /// When that expression holds.
    pub era: Window,
    /// A unit counts as an hour.
    pub whole: Seconds,
    /// The time over which `whole` is spread.
    pub over: Window,
}

impl ChargedRun<'_> {
    /// The seconds within `window` in which the run was not suspended.
    pub fn active_seconds(&self, window: Window) -> f64 {
        self.fields.active_seconds(self.span, window)
    }

    /// The TRES-seconds of the run in `window`, of which `seconds` count. A site's own unit is charged as it is, whatever
    /// the usage factor and the suspensions.
    #[inline]
    pub fn tres_seconds(&self, tres: &str, window: Window, seconds: f64) -> f64 {
        self.priced.count(tres) * seconds + self.unit_seconds(tres, window)
    }

    /// 0 unless `unit` is one of the site's own.
    #[inline]
    pub fn unit_seconds(&self, unit: &str, window: Window) -> f64 {
        let mut sum = 0.0;
        for charge in self.units.iter().filter(|charge| charge.unit == unit) {
            let within = self.span.clip(window).clip(charge.era);
            sum += charge.whole.0 * (within.seconds() as f64 / charge.over.seconds() as f64);
        }
        sum
    }
}

pub struct Charger<'a> {
    view: RunView<'a>,
    overrides: &'a Overrides,
    /// `each` also gives the runs that ended in the second in which they began.
    pub keeps_empty_runs: bool,
    /// By QOS.
    usage_factors: HashMap<&'a str, Vec<(Time, f64)>>,
}

impl<'a> Charger<'a> {
    pub fn new(view: RunView<'a>, overrides: &'a Overrides) -> Self {
        let mut usage_factors = HashMap::default();
        for (name, history) in &view.cluster.qos {
            let mut steps: Vec<_> = history.rows().iter().map(|row| (row.valid_from, row.value.usage_factor)).collect();
            steps.dedup_by_key(|step| step.1);
            usage_factors.insert(name.as_str(), steps);
        }
        Self { view, overrides, keeps_empty_runs: false, usage_factors }
    }

    /// Calls `step` with each run of one batch that held resources within `window`.
    #[inline]
    pub fn each<R: RunFields>(
        &self,
        batch: impl IntoIterator<Item = impl Borrow<R>>,
        window: Window,
        mut step: impl FnMut(&ChargedRun),
    ) {
        let (view, dropped) = (&self.view, &self.overrides.dropped_runs);
        let mut prices = HashMap::<u128, PricedAllocation>::default();
        let mut payers = HashMap::<u128, Option<AssocIndex>>::default();
        for run in batch {
            let run: &R = run.borrow();
            let Some(span) = view.span(run) else { continue };
            let is_dropped = span.seconds() == 0 && !(self.keeps_empty_runs && run.end().is_some());
            if is_dropped || span.to < window.from || span.from > window.to {
                continue;
            }
            if !dropped.is_empty() && run.start().is_some_and(|start| dropped.contains(&(run.job_id(), start))) {
                continue;
            }
            let era = view.cluster.settings.index_at(span.from) as u128;
            let priced = match run.allocation_code() {
                Some(code) => &*prices.entry(code << 32 | era).or_insert_with(|| self.price(run, span.from)),
                None => &self.price(run, span.from),
            };
            if priced.tres.is_empty() {
                continue;
            }
            let assoc = view.payer_with(run, || match run.owner_code() {
                Some(code) => *payers.entry(code).or_insert_with(|| view.payer_by_names(run)),
                None => view.payer_by_names(run),
            });
            step(&ChargedRun {
                assoc,
                span,
                is_resumed: view.resumed_at(run).is_some(),
                priced,
                fields: run,
                units: &[],
            });
        }
    }

    #[cold]
    pub fn price(&self, run: &impl RunFields, at: Time) -> PricedAllocation<'_> {
        let (mut tres, partition) = (Tres::from_stored(run.tres_alloc()), run.partition());
        let is_repriced = self.overrides.repriced.contains(partition) && tres.0.remove(tres::BILLING).is_some();
        let rate = billing::rate(&tres, partition, self.view.cluster.settings.at(at));
        if is_repriced {
            tres.0.insert(tres::BILLING.into(), rate.per_second as i64);
        }
        PricedAllocation {
            cpus: tres.count(tres::CPU),
            nodes: tres.count(tres::NODE),
            mem_mib: tres.count(tres::MEM),
            gpus: tres.count(tres::GPU),
            billing: tres.get(tres::BILLING).unwrap_or(rate.per_second as i64),
            rate,
            usage_factors: self.usage_factors.get(run.qos()).map_or(&[], Vec::as_slice),
            tres,
        }
    }
}
