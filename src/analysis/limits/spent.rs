//! The counters behind `GrpTRESMins` and `GrpWall`, for associations and QOS, from one scan.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::coverage::Kept;
use crate::analysis::data::Held;
use crate::analysis::ledger::{Counter, Measure, Schedule};
use crate::model::Text;
use crate::model::cluster::Cluster;
use crate::model::limits::{Limit, Limits};
use crate::model::qos::Qos;
use crate::model::settings::Settings;
use crate::model::time::{Time, Window};
use crate::model::tree::{NodeId, Roster, Tree};
use crate::policy::charge::Charge;
use crate::policy::limits::Controller;
use crate::policy::limits::counters::{Counters, Scope};

/// Counters that decay and are reset alike, each in a slot of its own.
struct Bank {
    /// A TRES, or `None` for wall time. The schedules differ only in what they adopt from Slurm's readings.
    measures: Vec<(Option<Text>, Schedule)>,
    slots: usize,
}

impl Bank {
    fn new(cluster: &Cluster, at: Time, measures: BTreeSet<Option<Text>>, slots: usize) -> Self {
        let scheduled = |name: Option<Text>| {
            let measure = Measure::Tres(name.clone().unwrap_or_default());
            (name, Schedule::new(cluster, &Counter { measure, instants: vec![at] }))
        };
        Self { measures: measures.into_iter().map(scheduled).collect(), slots }
    }

    #[inline]
    fn charge(&self, sums: &mut [Vec<Charge>], run: &Held, slot: usize) {
        let Some((_, schedule)) = self.measures.first() else { return };
        schedule.charge(run, slot, |payer, bin, charge| {
            for ((tres, _), sums) in self.measures.iter().zip(&mut *sums) {
                let amount = tres.as_ref().map_or(1.0, |tres| run.kind.count(tres));
                sums[payer * schedule.width() + bin] += charge * amount;
            }
        });
    }
}

/// The associations' bank comes first, with a slot for each node. Each QOS then has a bank of one slot.
const ASSOCIATIONS: usize = 0;

/// What one thread has added up: by bank, then by measure, then as `Schedule::carry` takes it.
pub struct Sums(Vec<Vec<Vec<Charge>>>);

/// Says what each run adds. It can ride along with another question's scan.
pub struct Meters<'a> {
    cluster: &'a Cluster,
    at: Time,
    banks: Vec<Bank>,
    /// By node: whether it or an ancestor has a counter that is kept.
    is_metered: Vec<bool>,
    qos_banks: HashMap<Text, usize>,
    /// By era of the settings: the bank of each partition's QOS, if it has one.
    partition_banks: Vec<HashMap<Text, usize>>,
}

impl<'a> Meters<'a> {
    /// `tres` are those to count where everything is kept.
    pub fn new(controller: &Controller<'a>, kept: &Kept, tres: &[Text]) -> Self {
        let Controller { cluster, at, ref tree, .. } = *controller;
        let needs = |limits: &Limits| -> BTreeSet<Option<Text>> {
            let named = limits.per_tres(Limit::GrpTRESMins).into_iter().flat_map(|tres| tres.0.keys());
            let named = named.chain(tres.iter().filter(|_| kept.is_everything)).cloned().map(Some);
            named.chain((kept.is_everything || limits.count(Limit::GrpWall).is_some()).then_some(None)).collect()
        };
        let of_node =
            |node: NodeId| if kept.nodes[node] { needs(&tree.association(node).limits) } else { BTreeSet::new() };
        let own: Vec<_> = (0..tree.size()).map(of_node).collect();
        let is_metered = (0..tree.size()).map(|node| tree.path_up(node).any(|up| !own[up].is_empty())).collect();
        let mut banks = vec![Bank::new(cluster, at, own.into_iter().flatten().collect(), tree.size())];
        let (mut qos_banks, mut bare) = (HashMap::default(), None);
        let all_qos = cluster.qos.values().map(|history| history.at(at));
        for qos in all_qos.filter(|qos| kept.has_qos(&qos.name) && !needs(&qos.limits).is_empty()) {
            qos_banks.insert(qos.name.clone(), banks.len());
            let bare = bare.get_or_insert_with(|| without_associations(cluster));
            banks.push(Bank::new(&as_seen_by(qos, bare), at, needs(&qos.limits), 1));
        }
        let of_partitions = |settings: &Settings| {
            let partitions = settings.partitions.iter();
            partitions.filter_map(|(name, own)| Some((name.clone(), *qos_banks.get(own.qos.as_ref()?)?))).collect()
        };
        let partition_banks = cluster.settings.rows().iter().map(|era| of_partitions(&era.value)).collect();
        Self { cluster, at, banks, is_metered, qos_banks, partition_banks }
    }

    /// The time in which a run can still count; `None` if there is nothing to count.
    pub fn window(&self) -> Option<Window> {
        let windows = self.banks.iter().flat_map(|bank| &bank.measures).map(|(_, schedule)| schedule.window());
        windows.min_by_key(|window| window.from)
    }

    pub fn begin(&self) -> Sums {
        let zeros = |bank: &Bank| {
            bank.measures.iter().map(|(_, schedule)| vec![Charge::default(); bank.slots * schedule.width()]).collect()
        };
        Sums(self.banks.iter().map(zeros).collect())
    }

    #[inline]
    pub fn add(&self, sums: &mut Sums, run: &Held, node: NodeId) {
        if self.is_metered[node] {
            self.banks[ASSOCIATIONS].charge(&mut sums.0[ASSOCIATIONS], run, node);
        }
        if self.qos_banks.is_empty() {
            return;
        }
        let own = self.qos_banks.get(run.block.qos.get(run.row));
        let partitions = &self.partition_banks[self.cluster.settings.index_at(run.span.from)];
        let of_partition = partitions.get(run.block.partition.get(run.row)).filter(|&bank| Some(bank) != own);
        for &bank in own.into_iter().chain(of_partition) {
            self.banks[bank].charge(&mut sums.0[bank], run, 0);
        }
    }

    /// Writes the totals into `counters`, whose `tres` must include all that were measured.
    pub fn finish(&self, parts: Vec<Sums>, tree: &Tree, counters: &mut Counters) {
        let mut total = self.begin();
        for part in parts {
            let pairs = total.0.iter_mut().flatten().flatten().zip(part.0.into_iter().flatten().flatten());
            pairs.for_each(|(sum, charge)| *sum += charge);
        }
        let mut read = |index: usize| {
            let (bank, sums) = (&self.banks[index], std::mem::take(&mut total.0[index]));
            bank.measures.iter().zip(sums).map(|((tres, schedule), charges)| {
                (tres.as_deref(), schedule.carry(charges, bank.slots).own(self.at, Charge::total))
            })
        };
        for (tres, own) in read(ASSOCIATIONS) {
            let totals = tree.totals(&own).into_iter().enumerate().filter(|(node, _)| self.is_metered[*node]);
            totals.for_each(|(node, seconds)| counters.set_spent(Scope::Association(node), tres, seconds));
        }
        for (name, &bank) in &self.qos_banks {
            read(bank).for_each(|(tres, own)| counters.set_spent(Scope::Qos(name.clone()), tres, own[0]));
        }
    }
}

/// Nothing that is done to an association touches a QOS's counters.
fn without_associations(cluster: &Cluster) -> Cluster {
    let mut bare = Cluster { roster: Roster::new(Vec::new()), ..cluster.clone() };
    (bare.usage_resets, bare.readings, bare.qos, bare.sizes) = Default::default();
    bare
}

/// `NoDecay` spares a QOS the decay, but not the periodic reset.
fn as_seen_by(qos: &Qos, bare: &Cluster) -> Cluster {
    let mut cluster = bare.clone();
    cluster.settings.values_mut().filter(|_| qos.has_flag("NoDecay")).for_each(|settings| settings.half_life = 0);
    cluster
}
