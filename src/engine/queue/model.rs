//! Turns a cluster and its jobs into the input of the scheduler's model.

use std::sync::Arc;

use foldhash::HashMap;

use super::draws::Draws;
use super::jobs::{Ask, Job, by_submission};
use super::preemption;
use super::pricer::Pricer;
use super::shapes::Shaper;
use crate::engine::data::ClusterData;
use crate::model::Text;
use crate::model::error::{Error, Result};
use crate::model::records::{Event, Reservation};
use crate::model::run::Run;
use crate::model::settings::PreemptType;
use crate::model::time::{DAY, MINUTE, Time, Window};
use crate::model::tres::{BILLING, CPU, MEM, NODE, Tres};
use crate::policy::billing;
use crate::policy::limits::Controller;
use crate::policy::limits::counters::{Counters, Quantity};
use crate::policy::multifactor::{Ageing, Term};
use crate::policy::scheduler::input::{Begun, Choice, Closure, Parameters, Site, Submission, Task};
use crate::policy::scheduler::nodes::{Resources, Shape};

/// Slurm plans a job without a time limit as if it had this one.
pub const UNLIMITED: i64 = 365 * DAY;
/// The state bit of a node that is powered down to save energy, and so takes jobs as usual.
const POWERED_DOWN: i64 = 0x1000;
/// The most tasks that one row stands for in a replay.
const MOST_TASKS: i64 = 100_000;

/// A submission, with the rows that it was made from.
#[derive(Clone)]
pub struct Submitted<'j> {
    pub submission: Submission,
    /// One for each of its tasks, and one for each of those that are running.
    pub tasks: Vec<&'j Job>,
    pub running: Vec<&'j Job>,
}

pub struct Model<'a> {
    pricer: &'a Pricer<'a>,
    shaper: Shaper<'a>,
    pub draws: Draws<'a>,
    pub site: Site,
    /// The partition or QOS of each of the site's classes.
    class_names: Vec<&'a str>,
    shapes: HashMap<Shape, usize>,
    choices: HashMap<(Arc<Ask>, i64, bool), Vec<Arc<Choice>>>,
    /// A run for each partition, QOS and allocation that a choice leads to.
    pub runs: Vec<Run>,
    run_places: HashMap<[Text; 3], usize>,
}

/// The limits at `at`, with nothing counted against them. A replay keeps the counters itself.
pub fn idle_controller(data: &ClusterData, at: Time) -> Controller<'_> {
    let cluster = &data.cluster;
    Controller {
        cluster,
        at,
        tree: cluster.roster.tree_at(at),
        settings: cluster.settings.at(at),
        counters: Counters::default(),
    }
}

impl<'a> Model<'a> {
    /// With the policy of the pricer's instant. It learns from what `jobs` and the nodes did up to `known_until`.
    pub fn new(
        data: &'a ClusterData,
        controller: &'a Controller<'a>,
        pricer: &'a Pricer<'a>,
        jobs: &[Job],
        known_until: Time,
    ) -> Result<Self> {
        let settings = pricer.settings;
        let shaper =
            Shaper::new(settings, jobs.iter().filter(|job| job.span.is_some_and(|span| span.from <= known_until)));
        if shaper.nodes.is_empty() {
            return Err(Error::new(format!("the nodes of {} are not known", data.cluster.name)).hint(
                "give slurm.conf, with its NodeName and PartitionName lines, to pull or import with --slurm-conf",
            ));
        }
        let classes = preemption::classes(&data.cluster, settings);
        let site = Site {
            nodes: shaper.nodes.clone(),
            partitions: settings.partitions.keys().map(|name| shaper.of_partition(name)).collect(),
            shapes: Vec::new(),
            counters: 0,
            closures: closures(data, &shaper, Window::new(pricer.at, known_until))?,
            classes: classes.iter().map(|(_, class)| class.clone()).collect(),
            parameters: Parameters::new(&settings.rules.scheduler_parameters, !settings.rules.is_builtin),
            ageing: Ageing {
                weight: if pricer.is_multifactor() { settings.weight("age") } else { 0.0 },
                ..Ageing::of(settings)
            },
            period: settings.calc_period.max(1),
        };
        let (shapes, choices) = Default::default();
        Ok(Self {
            pricer,
            shaper,
            draws: Draws::new(controller),
            site,
            class_names: classes.into_iter().map(|(name, _)| name).collect(),
            shapes,
            choices,
            runs: Vec::new(),
            run_places: HashMap::default(),
        })
    }

    /// Where the job can run. A job that `has_run` is not held to the limits on a single job, which may have changed.
    pub fn choices(&mut self, ask: &Arc<Ask>, nice: i64, has_run: bool) -> Vec<Arc<Choice>> {
        let key = (Arc::clone(ask), nice, has_run);
        if !self.choices.contains_key(&key) {
            let choices =
                ask.partitions.split(',').filter_map(|partition| self.choice(ask, partition, nice, has_run)).collect();
            self.choices.insert(key.clone(), choices);
        }
        self.choices[&key].clone()
    }

    fn choice(&mut self, ask: &Ask, name: &str, nice: i64, has_run: bool) -> Option<Arc<Choice>> {
        let partition = self.pricer.settings.partitions.get(name)?;
        let mut shape = self.shaper.shape(ask, name, partition);
        if let Some(own) = self
            .site
            .closures
            .iter()
            .find(|closure| ask.reservation.is_some() && closure.reservation == ask.reservation)
        {
            shape.allowed = shape.allowed.iter().filter(|&node| own.nodes.contains(node)).collect();
        }
        let empty: Vec<Resources> = self.site.nodes.iter().map(|node| node.capacity).collect();
        let allocation = shape.place(&self.site.nodes, &empty, &shape.allowed)?;
        let mut tres = Tres::from_stored(&ask.tres);
        let cpus: i64 = allocation.iter().map(|(_, held)| held.cpus).sum();
        if let Some(memory) = tres.0.get_mut(MEM).filter(|_| shape.memory_per_cpu > 0) {
            *memory = shape.memory_per_cpu * cpus;
        }
        tres.0.extend([(CPU.into(), cpus), (NODE.into(), allocation.len() as i64)]);
        tres.0
            .insert(BILLING.into(), billing::weighted(&tres, &partition.billing_weights, self.pricer.settings) as i64);
        let is_beyond = self.draws.rules(ask, name).iter().any(|rule| match rule.bound.quantity() {
            Quantity::JobTime => ask.time_limit > Some(rule.value.saturating_mul(MINUTE)),
            Quantity::JobTres => !rule.bound.is_minimum() && tres.count(&rule.tres) > rule.value,
            _ => false,
        });
        let count = self.shapes.len();
        let number = *self.shapes.entry(shape).or_insert_with_key(|shape| {
            self.site.shapes.push(shape.clone());
            count
        });
        let choice = self.holding(ask, name, &tres, nice, number);
        ((has_run || !is_beyond) && choice.draws.iter().all(|draw| draw.amount <= draw.most)).then(|| choice.into())
    }

    /// A choice with which the job holds `tres`.
    fn holding(&mut self, ask: &Ask, name: &str, tres: &Tres, nice: i64, shape: usize) -> Choice {
        let draws = self.draws.of(ask, name, tres);
        let class = if self.pricer.settings.rules.preempt_type == Some(PreemptType::Qos) { &ask.qos } else { name };
        let points = self.pricer.fixed_points(ask, name, nice);
        self.site.counters = self.draws.reasons.len();
        let key = [name.into(), ask.qos.clone(), tres.to_string().into()];
        let run = *self.run_places.entry(key).or_insert_with_key(|[_, _, held]| {
            self.runs.push(ask.as_run(name, held));
            self.runs.len() - 1
        });
        Choice {
            run,
            partition: self.pricer.settings.partitions.keys().position(|known| known == name).unwrap_or(0),
            tier: self.pricer.tier(name),
            class: self.class_names.iter().position(|known| *known == class),
            shape,
            reservation: ask.reservation,
            assoc: ask.assoc,
            fixed_points: if self.pricer.is_multifactor() { points.sum() - points[Term::Association] } else { 0.0 },
            time_limit: ask.time_limit.unwrap_or(UNLIMITED).clamp(1, UNLIMITED),
            draws,
        }
    }

    /// `jobs` as a replay that begins at `from` meets them. Each task runs for as long as it did, or else to its limit.
    pub fn submissions<'j>(
        &mut self,
        jobs: impl IntoIterator<Item = &'j Job>,
        from: Time,
        as_of: Time,
    ) -> Vec<Submitted<'j>> {
        let mut all = Vec::new();
        for rows in by_submission(jobs) {
            let running: Vec<&Job> = rows.iter().copied().filter(|job| job.is_running(from, as_of)).collect();
            let waiting = rows.iter().filter(|job| job.waited_until > from && job.ready.is_some());
            let tasks: Vec<&Job> =
                waiting.flat_map(|&job| std::iter::repeat_n(job, job.tasks.clamp(1, MOST_TASKS) as usize)).collect();
            let Some(&first) = tasks.first().or(running.first()) else { continue };
            let task = |job: &&Job| Task {
                run_time: job.span.map_or(job.ask.time_limit.unwrap_or(UNLIMITED), Window::seconds),
                cancelled: if job.span.is_some() { Time::NEVER } else { job.waited_until },
            };
            let ready = first.ready.unwrap_or(from).max(first.submit);
            let submission = Submission {
                ready,
                aged_from: self.pricer.aged_from(first).unwrap_or(ready),
                choices: if tasks.is_empty() && self.site.classes.is_empty() {
                    Vec::new()
                } else {
                    self.choices(&first.ask, first.nice, first.span.is_some() && as_of > from)
                },
                tasks: tasks.iter().map(task).collect(),
                throttle: first.throttle.unwrap_or(i64::MAX),
                running: Vec::new(),
            };
            all.push(Submitted { submission, tasks, running });
        }
        // Only a job on a single node is known to hold all that it has there, so those are placed first.
        let mut free: Vec<Resources> = self.site.nodes.iter().map(|node| node.capacity).collect();
        for is_single in [true, false] {
            for Submitted { submission, running, .. } in &mut all {
                for job in running.iter().filter(|job| job.node_list.contains([',', '[']) != is_single) {
                    let choice =
                        self.holding(&job.ask, &job.ask.partitions, &Tres::from_stored(&job.held), 0, 0).into();
                    let (span, allocation) =
                        (job.span.unwrap_or(Window::ALWAYS), self.shaper.allocation(job, &mut free));
                    submission.running.push(Begun { choice, span, allocation });
                }
            }
        }
        all.iter_mut().for_each(|one| one.running.sort_by_key(|job| job.node_list.contains([',', '['])));
        all
    }
}

/// The outages that meet `known`, and every reservation that is not over by its start. An outage that lasts beyond
/// `known` is taken to go on.
fn closures(data: &ClusterData, shaper: &Shaper, known: Window) -> Result<Vec<Closure>> {
    let outage = |window: Window, nodes| {
        let to = if window.to > known.to { Time::NEVER } else { window.to };
        (window.from <= known.to && window.to > known.from).then(|| Closure {
            window: Window::new(window.from, to),
            nodes,
            reservation: None,
        })
    };
    let everything = || (0..shaper.nodes.len()).collect();
    let mut closures: Vec<Closure> =
        data.cluster.outages.iter().filter_map(|&window| outage(window, everything())).collect();
    for event in data.store.rows::<Event>(&data.cluster.name)? {
        if !event.node.is_empty() && event.state & POWERED_DOWN == 0 && event.window().to > known.from {
            closures.extend(outage(event.window(), shaper.set(&event.node)));
        }
    }
    for reservation in data.store.rows::<Reservation>(&data.cluster.name)? {
        let window = Window::new(reservation.start, reservation.end.unwrap_or(Time::NEVER));
        if window.seconds() > 0 && window.to > known.from && !(reservation.deleted && window.from > data.cluster.as_of)
        {
            closures.push(Closure {
                window,
                nodes: shaper.set(&reservation.node_list),
                reservation: Some(reservation.id),
            });
        }
    }
    Ok(closures)
}
