//! The counters behind `GrpTRESMins` and `GrpWall`, for associations and QOS, from one scan.

use foldhash::HashMap;

use crate::analysis::data::Held;
use crate::analysis::ledger::{Counter, Measure, Schedule};
use crate::model::Text;
use crate::model::cluster::Cluster;
use crate::model::limits::{Limit, Limits};
use crate::model::time::{Time, Window};
use crate::model::tree::{NodeId, Roster, Tree};
use crate::policy::charge::Charge;
use crate::policy::limits::counters::{Counters, Scope};

/// Which counters are kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Coverage {
    /// Those that some limit is compared with.
    Limited,
    Everything,
}

/// Counters that decay and are reset alike, each in a slot of its own.
struct Bank {
    /// One for each measure. They differ only in what they adopt from Slurm's readings.
    schedules: Vec<Schedule>,
    slots: usize,
}

impl Bank {
    fn new(cluster: &Cluster, at: Time, measures: &[Option<Text>], slots: usize) -> Self {
        let schedule = |measure: &Option<Text>| {
            let measure = Measure::Tres(measure.clone().unwrap_or_default());
            Schedule::new(cluster, &Counter { measure, instants: vec![at] })
        };
        Self { schedules: measures.iter().map(schedule).collect(), slots }
    }
}

const ASSOCIATIONS: usize = 0;
const DECAYING_QOS: usize = 1;
const UNDECAYING_QOS: usize = 2;

/// What one thread has added up: by bank, then by measure, then as `Schedule::carry` takes it.
pub struct Sums(Vec<Vec<Vec<Charge>>>);

/// Says what each run adds. It can ride along with another question's scan.
pub struct Meters<'a> {
    cluster: &'a Cluster,
    at: Time,
    /// A TRES, or `None` for wall time.
    measures: Vec<Option<Text>>,
    banks: Vec<Bank>,
    /// By node: whether it or an ancestor has a counter that is kept.
    is_metered: Vec<bool>,
    /// The bank and slot of each QOS whose counters are kept.
    qos_slots: HashMap<Text, (usize, usize)>,
}

impl<'a> Meters<'a> {
    /// `tres` are those that `Coverage::Everything` stands for.
    pub fn new(cluster: &'a Cluster, tree: &Tree, at: Time, coverage: Coverage, tres: &[Text]) -> Self {
        let is_all = coverage == Coverage::Everything;
        let mut measures: Vec<Option<Text>> = tres.iter().cloned().map(Some).chain([None]).filter(|_| is_all).collect();
        let mut needs = |limits: &Limits| {
            let named =
                limits.per_tres(Limit::GrpTRESMins).into_iter().flat_map(|tres| tres.0.keys().cloned().map(Some));
            let before = measures.len();
            measures.extend(named.chain(limits.count(Limit::GrpWall).map(|_| None)));
            is_all || measures.len() > before
        };
        let own: Vec<bool> = (0..tree.size()).map(|node| needs(&tree.association(node).limits)).collect();
        let is_metered = (0..tree.size()).map(|node| tree.path_up(node).any(|up| own[up])).collect();
        let metered_qos = cluster.qos.values().map(|history| history.at(at)).filter(|qos| needs(&qos.limits));
        let qos_slots: HashMap<Text, (usize, usize)> = metered_qos
            .enumerate()
            .map(|(slot, qos)| {
                (qos.name.clone(), (if qos.has_flag("NoDecay") { UNDECAYING_QOS } else { DECAYING_QOS }, slot))
            })
            .collect();
        measures.sort();
        measures.dedup();
        let mut banks = vec![Bank::new(cluster, at, &measures, tree.size())];
        if !qos_slots.is_empty() {
            // A QOS's counters are cleared by the periodic reset, `NoDecay` or not, but by nothing done to an association.
            let mut bare = Cluster { roster: Roster::new(Vec::new()), ..cluster.clone() };
            (bare.usage_resets, bare.readings) = Default::default();
            banks.push(Bank::new(&bare, at, &measures, qos_slots.len()));
            bare.settings.values_mut().for_each(|settings| settings.half_life = 0);
            banks.push(Bank::new(&bare, at, &measures, qos_slots.len()));
        }
        Self { cluster, at, measures, banks, is_metered, qos_slots }
    }

    /// The time in which a run can still count; `None` if there is nothing to count.
    pub fn window(&self) -> Option<Window> {
        self.banks[ASSOCIATIONS].schedules.first().map(Schedule::window)
    }

    pub fn begin(&self) -> Sums {
        let zeros = |bank: &Bank| {
            bank.schedules.iter().map(|schedule| vec![Charge::default(); bank.slots * schedule.width()]).collect()
        };
        Sums(self.banks.iter().map(zeros).collect())
    }

    pub fn add(&self, sums: &mut Sums, run: &Held, node: NodeId) {
        if self.is_metered[node] {
            self.charge(sums, run, (ASSOCIATIONS, node));
        }
        if !self.qos_slots.is_empty() {
            let own = run.block.qos.get(run.row);
            let partition = self.cluster.settings.at(run.span.from).partitions.get(run.block.partition.get(run.row));
            let of_partition = partition.and_then(|partition| partition.qos.as_deref()).filter(|&name| name != own);
            for place in of_partition.into_iter().chain([own]).filter_map(|name| self.qos_slots.get(name)) {
                self.charge(sums, run, *place);
            }
        }
    }

    fn charge(&self, sums: &mut Sums, run: &Held, (bank, slot): (usize, usize)) {
        let schedule = &self.banks[bank].schedules[0];
        schedule.charge(run, slot, |payer, bin, charge| {
            for (measure, sums) in self.measures.iter().zip(&mut sums.0[bank]) {
                let amount = measure.as_ref().map_or(1, |tres| run.kind.tres.count(tres));
                sums[payer * schedule.width() + bin] += charge * amount as f64;
            }
        });
    }

    /// Writes the totals into `counters`, whose `tres` must include all that were measured.
    pub fn finish(&self, parts: Vec<Sums>, tree: &Tree, counters: &mut Counters) {
        let mut total = self.begin();
        for part in parts {
            let pairs = total.0.iter_mut().flatten().flatten().zip(part.0.into_iter().flatten().flatten());
            pairs.for_each(|(sum, charge)| *sum += charge);
        }
        for (index, (bank, sums)) in self.banks.iter().zip(total.0).enumerate() {
            for ((measure, schedule), charges) in self.measures.iter().zip(&bank.schedules).zip(sums) {
                let own = schedule.carry(charges, bank.slots).own(self.at, Charge::total);
                let mut record = |scope, seconds| counters.set_spent(scope, measure.as_deref(), seconds);
                if index == ASSOCIATIONS {
                    let totals = tree.totals(&own).into_iter().enumerate();
                    totals.for_each(|(node, seconds)| record(Scope::Association(node), seconds));
                }
                for (name, (_, slot)) in self.qos_slots.iter().filter(|(_, (bank, _))| *bank == index) {
                    record(Scope::Qos(name.clone()), own[*slot]);
                }
            }
        }
    }
}
