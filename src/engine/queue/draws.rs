//! The limits that jobs share while they run, as counters that a job is put into and taken out of.

use foldhash::HashMap;

use super::jobs::Ask;
use crate::model::Text;
use crate::model::time::MINUTE;
use crate::model::tres::Tres;
use crate::policy::limits::counters::{Quantity, Scope};
use crate::policy::limits::rules::{Bound, Rule};
use crate::policy::limits::{Controller, Route};
use crate::policy::scheduler::input::Draw;

pub struct Draws<'a> {
    controller: &'a Controller<'a>,
    rules: HashMap<Route, Vec<Rule>>,
    /// A licence has no scope.
    counters: HashMap<(Option<Scope>, String, Text), usize>,
    /// For each counter, squeue's word for a job that it holds back.
    pub reasons: Vec<String>,
}

impl<'a> Draws<'a> {
    pub fn new(controller: &'a Controller<'a>) -> Self {
        Self { controller, rules: HashMap::default(), counters: HashMap::default(), reasons: Vec::new() }
    }

    /// The limits that Slurm enforces on the job in `partition`.
    pub fn rules(&mut self, ask: &Ask, partition: &str) -> &[Rule] {
        let (controller, Some(assoc)) = (self.controller, ask.assoc) else { return &[] };
        self.rules.entry(Route { assoc, partition: partition.into(), qos: ask.qos.clone() }).or_insert_with_key(
            |route| {
                let mut rules = controller.rules(route);
                rules.retain(|rule| {
                    controller.settings.enforces("limits") || !matches!(rule.bound, Bound::Accounting(_))
                });
                rules
            },
        )
    }

    /// What the job adds to each counter while it holds `tres`.
    pub fn of(&mut self, ask: &Ask, partition: &str, tres: &Tres) -> Vec<Draw> {
        let usage_factor = self.controller.qos(&ask.qos).map_or(1.0, |qos| qos.usage_factor);
        let mut draws = Vec::new();
        for rule in self.rules(ask, partition).to_vec() {
            let (count, most) = (tres.count(&rule.tres) as f64, rule.value as f64);
            let (amount, most, is_timed) = match rule.bound.quantity() {
                Quantity::RunningJobs => (1.0, most, false),
                Quantity::Held => (count, most, false),
                Quantity::RunMinutes => (count * usage_factor, most * MINUTE as f64, true),
                _ => continue,
            };
            let counter = self.counter((rule.scope.clone(), rule.bound.name(), rule.tres.clone()), || rule.reason());
            draws.push(Draw { counter, amount, most, is_timed });
        }
        for (name, &most) in &self.controller.settings.rules.licenses {
            let counter = self.counter((None, String::new(), name.clone()), || "Licenses".into());
            draws.push(Draw { counter, amount: tres.count(name) as f64, most: most as f64, is_timed: false });
        }
        draws.retain(|draw| draw.amount > 0.0);
        draws
    }

    fn counter(&mut self, key: (Option<Scope>, String, Text), reason: impl FnOnce() -> String) -> usize {
        *self.counters.entry(key).or_insert_with(|| {
            self.reasons.push(reason());
            self.reasons.len() - 1
        })
    }
}
