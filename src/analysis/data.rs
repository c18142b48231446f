//! A cluster together with its stored runs, and the one scan over them.

use foldhash::HashMap;

use super::pbs::Entities;
use super::spending::Budgets;
use super::what_if::Overrides;
use crate::model::Text;
use crate::model::cluster::Cluster;
use crate::model::error::Result;
use crate::model::history::History;
use crate::model::pbs::Owner;
use crate::model::qos::Qos;
use crate::model::run;
use crate::model::time::{Time, Window};
use crate::model::tree::NodeId;
use crate::model::tres::{self, Tres};
use crate::policy::billing::{self, Rate};
use crate::policy::charge::Factors;
use crate::store::Store;
use crate::store::scan::Block;

/// What every question is asked of. A what-if edits `cluster` and `overrides`.
#[derive(Debug, Clone)]
pub struct Data {
    pub store: Store,
    pub cluster: Cluster,
    pub overrides: Overrides,
    pub budgets: Budgets,
    /// The age at which exported values are stale.
    pub max_export_hours: f64,
}

/// Each QOS's usage factor from each time on.
type UsageFactors = HashMap<Text, Vec<(Time, f64)>>;

/// What runs with the same partition, QOS and allocation have in common.
pub struct Kind<'a> {
    pub tres: Tres,
    pub cpus: i64,
    pub gpus: i64,
    nodes: i64,
    mem_mib: i64,
    /// Slurm's integer, worked out where the source does not record it.
    billing: i64,
    pub rate: Rate,
    pub usage_factors: &'a Factors,
}

impl Kind<'_> {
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
pub struct Held<'a> {
    /// The association that pays, if the tree has one for it.
    pub node: Option<NodeId>,
    /// From its true start to its end, or to the as-of time while it is open.
    pub span: Window,
    /// It carries on from a resize.
    pub is_resumed: bool,
    pub kind: &'a Kind<'a>,
    /// Its other columns are at `row` in `block`.
    pub block: &'a Block,
    pub row: usize,
}

impl Held<'_> {
    /// The seconds within `window` in which the run was not suspended.
    pub fn active_seconds(&self, window: Window) -> f64 {
        let Self { block, row, .. } = *self;
        run::active_seconds(self.span, window, block.suspensions.get(row), block.suspended_seconds.get(row))
    }
}

impl Data {
    pub fn new(store: Store, cluster: Cluster) -> Self {
        Self {
            store,
            cluster,
            overrides: Overrides::default(),
            budgets: Budgets::default(),
            max_export_hours: f64::INFINITY,
        }
    }

    /// Folds every run that touches `window` into one value for each thread.
    pub fn fold<A: Send>(
        &self,
        window: Window,
        begin: impl Fn() -> A + Sync,
        step: impl Fn(&mut A, &Held) + Sync,
    ) -> Result<Vec<A>> {
        let cluster = &self.cluster;
        let entities = Entities::of(cluster);
        let resizes = self.store.resizes(&cluster.name)?;
        let (factors, dropped) = (self.usage_factors(), &self.overrides.dropped_runs);
        self.store.fold_blocks(&cluster.name, window, begin, |total, block| {
            let (mut kinds, mut payers) =
                (HashMap::<u128, Kind>::default(), HashMap::<u128, Option<NodeId>>::default());
            for row in 0..block.rows {
                let Some(start) = block.start.get(row) else { continue };
                if !dropped.is_empty() && block.job_id.get(row).is_some_and(|id| dropped.contains(&(id, start))) {
                    continue;
                }
                // Asking for the id and the submit time decodes their columns, which few stores need.
                let resumed = match resizes.is_empty() {
                    true => None,
                    false => run::resumed_at(&resizes, block.job_id.get(row), block.submit.get(row), start),
                };
                let span = Window::new(resumed.unwrap_or(start), block.end.get(row).unwrap_or(cluster.as_of));
                if span.seconds() == 0 || span.to < window.from || span.from > window.to {
                    continue;
                }
                let era = cluster.settings.index_at(span.from) as i32;
                let codes = [block.partition.code(row), block.qos.code(row), block.tres_alloc.code(row), era];
                let kind = match kinds.get(&packed(codes)) {
                    Some(kind) => kind,
                    None => kinds.entry(packed(codes)).or_insert(self.kind(block, row, span.from, &factors)),
                };
                if kind.tres.is_empty() {
                    continue;
                }
                let id = block.assoc_id.get(row);
                let mut node = id.and_then(|id| cluster.roster.find_id(id));
                // Where associations are not enforced, a job can run without one, and no one is charged.
                if node.is_none() && id != Some(0) {
                    let names = [&block.account, &block.group, &block.user, &block.partition];
                    node = *payers.entry(packed(names.map(|column| column.code(row)))).or_insert_with(|| {
                        let [account, group, user, queue] = names.map(|column| column.get(row).into());
                        payer(cluster, entities.as_ref(), &Owner { account, group, user, queue })
                    });
                }
                step(total, &Held { node, span, is_resumed: resumed.is_some(), kind, block, row });
            }
        })
    }

    fn kind<'a>(&self, block: &Block, row: usize, at: Time, factors: &'a UsageFactors) -> Kind<'a> {
        let (tres, rate) = self.price(block.tres_alloc.get(row), block.partition.get(row), at);
        Kind {
            cpus: tres.count(tres::CPU),
            nodes: tres.count(tres::NODE),
            mem_mib: tres.count(tres::MEM),
            gpus: tres.count(tres::GPU),
            billing: tres.get(tres::BILLING).unwrap_or(rate.per_second as i64),
            rate,
            usage_factors: factors.get(block.qos.get(row)).map_or(&[], Vec::as_slice),
            tres,
        }
    }

    fn price(&self, allocated: &str, partition: &str, at: Time) -> (Tres, Rate) {
        let mut tres = Tres::from_stored(allocated);
        let is_repriced = self.overrides.repriced.contains(partition) && tres.0.remove(tres::BILLING).is_some();
        let rate = billing::rate(&tres, partition, self.cluster.settings.at(at));
        if is_repriced {
            tres.0.insert(tres::BILLING.into(), rate.per_second as i64);
        }
        (tres, rate)
    }

    fn usage_factors(&self) -> UsageFactors {
        let steps = |(name, history): (&Text, &History<Qos>)| {
            let mut steps: Vec<_> = history.rows().iter().map(|row| (row.valid_from, row.value.usage_factor)).collect();
            steps.dedup_by_key(|step| step.1);
            (name.clone(), steps)
        };
        self.cluster.qos.iter().map(steps).collect()
    }

    /// Says so where the store has nothing on `window`, since an answer of zero would then mislead.
    pub fn outside_note(&self, window: Window) -> Option<String> {
        let (stored, name) = (self.extent(), &self.cluster.name);
        let [from, to] = [stored.from, stored.to].map(|time| time.spoken(self.cluster.zone));
        (window.clip(stored).seconds() == 0)
            .then(|| format!("the window lies outside the stored jobs of {name}, from {from} to {to}"))
    }

    /// The time that the stored runs cover.
    pub fn extent(&self) -> Window {
        let as_of = self.cluster.as_of;
        self.store
            .times(&self.cluster.name)
            .map_or(Window::new(as_of, as_of), |times| Window::new(times.from.min(times.to), times.to))
    }
}

/// Four codes as one number, which hashes in one step.
#[inline]
fn packed(codes: [i32; 4]) -> u128 {
    codes.into_iter().fold(0, |key, code| key << 32 | u128::from(code.cast_unsigned()))
}

/// The association that pays for a run which does not carry its id.
pub fn payer(cluster: &Cluster, entities: Option<&Entities>, owner: &Owner) -> Option<NodeId> {
    match entities {
        Some(entities) => entities.payer(owner),
        None => cluster.roster.payer(&owner.account, &owner.user, &owner.queue),
    }
}
