//! The counters behind `GrpTRESMins` and `GrpWall`, for associations and QOS, from one scan.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::kept::Kept;
use crate::engine::charged::ChargedRun;
use crate::engine::decayed::DecayedTally;
use crate::engine::schedule::{Holders, Measure};
use crate::engine::tally::{Tally, add_each};
use crate::model::Text;
use crate::model::cluster::Cluster;
use crate::model::limits::{Limit, Limits};
use crate::model::settings::Settings;
use crate::model::time::{Time, Window};
use crate::model::tree::{AssocIndex, Tree};
use crate::policy::charge::Charge;
use crate::policy::limits::Controller;
use crate::policy::limits::counters::Scope;

/// The associations' tally comes first. Each QOS that has a counter follows with one of its own.
const ASSOCIATIONS: usize = 0;

/// By tally.
pub type SpentSums = Vec<Vec<Charge>>;

pub struct SpentTally<'a> {
    cluster: &'a Cluster,
    at: Time,
    tallies: Vec<DecayedTally<'a>>,
    /// By association: whether it or an ancestor has a counter that is kept.
    is_counted: Vec<bool>,
    /// Each QOS's place in `tallies`.
    qos_places: HashMap<Text, usize>,
    /// The same for each partition's QOS, by era of the settings.
    partition_places: Vec<HashMap<Text, usize>>,
}

impl<'a> SpentTally<'a> {
    pub fn new(controller: &Controller<'a>, kept: &Kept) -> Self {
        let tres = &controller.counters.tres;
        let Controller { cluster, at, ref tree, .. } = *controller;
        let needs = |limits: &Limits| -> BTreeSet<Measure> {
            let named = limits.per_tres(Limit::GrpTRESMins).into_iter().flat_map(|tres| tres.0.keys());
            let named = named.chain(tres.iter().filter(|_| kept.is_everything)).cloned().map(Measure::Tres);
            named
                .chain((kept.is_everything || limits.count(Limit::GrpWall).is_some()).then_some(Measure::Wall))
                .collect()
        };
        let of_assoc = |assoc: AssocIndex| {
            if kept.assocs[assoc] { needs(&tree.association(assoc).limits) } else { BTreeSet::new() }
        };
        let own: Vec<_> = tree.indexes().map(of_assoc).collect();
        let is_counted = tree.indexes().map(|assoc| tree.path_up(assoc).any(|up| !own[up].is_empty())).collect();
        let tally =
            |holders, measures: BTreeSet<Measure>| DecayedTally::new(cluster, holders, &[at], Vec::from_iter(measures));
        let mut tallies = vec![tally(Holders::Associations, own.into_iter().flatten().collect())];
        let mut qos_places = HashMap::default();
        let all_qos = cluster.qos.values().map(|history| history.at(at));
        for qos in all_qos.filter(|qos| kept.has_qos(&qos.name) && !needs(&qos.limits).is_empty()) {
            qos_places.insert(qos.name.clone(), tallies.len());
            tallies.push(tally(Holders::Qos { decays: !qos.has_flag("NoDecay") }, needs(&qos.limits)));
        }
        let of_partitions = |settings: &Settings| {
            let partitions = settings.partitions.iter();
            partitions.filter_map(|(name, own)| Some((name.clone(), *qos_places.get(own.qos.as_ref()?)?))).collect()
        };
        let partition_places = cluster.settings.rows().iter().map(|era| of_partitions(&era.value)).collect();
        Self { cluster, at, tallies, is_counted, qos_places, partition_places }
    }

    /// Writes the totals into the counters of the controller that it was made for.
    pub fn finish(&self, mut sums: SpentSums, controller: &mut Controller) {
        let mut read = |place: usize| {
            let tally = &self.tallies[place];
            let usages = tally.measures.iter().zip(tally.finish(std::mem::take(&mut sums[place])));
            usages.map(|(measure, usage)| {
                let tres = if let Measure::Tres(name) = measure { name.as_str() } else { "" };
                (tres, usage.own(self.at, Charge::total))
            })
        };
        let mut spent = Vec::new();
        for (tres, own) in read(ASSOCIATIONS) {
            let totals = controller.tree.indexes().zip(controller.tree.totals(&own));
            spent.extend(
                totals
                    .filter(|(assoc, _)| self.is_counted[*assoc])
                    .map(|(assoc, seconds)| (Scope::Association(assoc), tres, seconds)),
            );
        }
        for (name, &place) in &self.qos_places {
            spent.extend(read(place).map(|(tres, own)| (Scope::Qos(name.clone()), tres, own[Tree::ROOT])));
        }
        for (scope, tres, seconds) in spent {
            let half_life = controller.half_life(&scope);
            controller.counters.set_spent(scope, tres, seconds, half_life);
        }
    }
}

impl Tally for SpentTally<'_> {
    type Sum = SpentSums;

    fn window(&self) -> Option<Window> {
        self.tallies.iter().filter_map(Tally::window).reduce(Window::joined)
    }

    fn begin(&self) -> SpentSums {
        self.tallies.iter().map(Tally::begin).collect()
    }

    #[inline]
    fn add(&self, sums: &mut SpentSums, run: &ChargedRun) {
        let Some(assoc) = run.assoc else { return };
        if self.is_counted[assoc] {
            self.tallies[ASSOCIATIONS].add_to(&mut sums[ASSOCIATIONS], run, assoc);
        }
        if self.qos_places.is_empty() {
            return;
        }
        let own = self.qos_places.get(run.fields.qos());
        let partitions = &self.partition_places[self.cluster.settings.index_at(run.span.from)];
        let of_partition = partitions.get(run.fields.partition()).filter(|&place| Some(place) != own);
        for &place in own.into_iter().chain(of_partition) {
            self.tallies[place].add_to(&mut sums[place], run, Tree::ROOT);
        }
    }

    fn merge(&self, sums: &mut SpentSums, others: SpentSums) {
        sums.iter_mut().zip(others).for_each(|(sum, other)| add_each(sum, other));
    }
}
