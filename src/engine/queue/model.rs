//! Turns a cluster and its jobs into the input of the scheduler's model.

use std::sync::Arc;

use arcstr::ArcStr;
use foldhash::HashMap;

use super::ask::Ask;
use super::jobs::{Job, JobLayout, by_submission};
use super::limits::shared::SharedLimits;
use super::nodes::{self, NodeMap};
use super::priorities::PriorityCalculator;
use super::submissions::{PlacedRun, Submissions};
use super::{preemption, unavailability};
use crate::engine::data::ClusterData;
use crate::model::Text;
use crate::model::error::{Error, Result};
use crate::model::run::Run;
use crate::model::settings::{Partition, PartitionState, PreemptType};
use crate::model::time::{Time, Window};
use crate::model::tres::{BILLING, CPU, GPU, MEM, NODE, Tres};
use crate::policy::billing;
use crate::policy::limits::counters::Counters;
use crate::policy::limits::{Controller, Route};
use crate::policy::multifactor::{Ageing, Term};
use crate::policy::scheduler::input::{Choice, Parameters, Site};
use crate::policy::scheduler::nodes::{NodeSet, Resources, Shape};

/// The most tasks that one row stands for in a replay.
const MOST_TASKS: i64 = 100_000;

/// Jobs that agree in this have the same choices: the request, the layout, the own points, and whether the job has run.
type Kind = (Arc<Ask>, JobLayout, i64, bool);

pub struct Model<'a> {
    calculator: &'a PriorityCalculator<'a>,
    map: NodeMap<'a>,
    pub limits: SharedLimits<'a>,
    pub site: Site,
    /// The partition or QOS of each of the site's classes.
    class_names: Vec<&'a str>,
    /// Each shape's place in the site's, with the CPUs and nodes that it gets on an idle cluster.
    shapes: HashMap<Shape, Option<(usize, i64, i64)>>,
    choices: HashMap<Kind, Arc<[Choice]>>,
    /// The choice of a running job, by its request and what it holds.
    held: HashMap<(Arc<Ask>, ArcStr), Arc<Choice>>,
    users: HashMap<ArcStr, usize>,
    /// A run for each partition, QOS and allocation that a choice leads to.
    pub runs: Vec<Run>,
    run_places: HashMap<[Text; 3], usize>,
}

impl<'a> Model<'a> {
    /// With the policy of the controller's instant, and the outages of `known`.
    pub fn new(
        data: &ClusterData,
        controller: &'a Controller<'a>,
        calculator: &'a PriorityCalculator<'a>,
        jobs: &[Job],
        known: Window,
    ) -> Result<Self> {
        let (settings, map) = (calculator.settings, NodeMap::new(calculator.settings));
        if map.nodes.is_empty() {
            return Err(Error::new(format!("the nodes of {} are not known", data.cluster.name)).hint(
                "give slurm.conf, with its NodeName and PartitionName lines, to pull or import with --slurm-conf",
            ));
        }
        let (class_names, classes) = preemption::classes(controller.cluster, settings).into_iter().unzip();
        let site = Site {
            nodes: map.nodes.clone(),
            partitions: settings.partitions.keys().map(|name| map.of_partition(name)).collect(),
            shapes: Vec::new(),
            recorded_nodes: Vec::new(),
            counters: controller.counters.clone(),
            unavailable: unavailability::load(data, &map, jobs, known)?,
            classes,
            parameters: Parameters::new(&settings.rules.scheduler_parameters, !settings.rules.is_builtin),
            ageing: Ageing {
                weight: if calculator.is_multifactor() { settings.weight("age") } else { 0.0 },
                ..Ageing::of(settings)
            },
            accrues_always: settings.has_flag("ACCRUE_ALWAYS"),
            period: settings.calc_period.max(1),
        };
        let (shapes, choices, held, users, runs, run_places) = Default::default();
        let limits = SharedLimits::new(controller, known.to);
        Ok(Self { calculator, map, limits, site, class_names, shapes, choices, held, users, runs, run_places })
    }

    /// Where the job can run. For one that really `has_run`, whatever would have kept it from that is left out.
    pub fn choices(&mut self, job: &Job, has_run: bool) -> Arc<[Choice]> {
        let kind = (Arc::clone(&job.ask), job.layout, job.unexplained, has_run);
        if let Some(known) = self.choices.get(&kind) {
            return known.clone();
        }
        let choices: Arc<[_]> =
            job.ask.waits_in().filter_map(|partition| self.choice(job, partition, has_run)).collect();
        self.choices.insert(kind, choices.clone());
        choices
    }

    fn choice(&mut self, job: &Job, name: &str, has_run: bool) -> Option<Choice> {
        let (ask, settings) = (&job.ask, self.calculator.settings);
        let partition = settings.partitions.get(name)?;
        let has_run = has_run && name == ask.partitions;
        let was_closed = || self.limits.real.as_ref().is_none_or(|real| !is_open(real, ask, name));
        if !(is_open(self.limits.controller, ask, name) || (has_run && was_closed())) {
            return None;
        }
        let (shape, cpus, nodes) = self.place_of(self.shape(job, name, partition))?;
        let (mut tres, each_cpu) = (Tres::from_stored(&ask.tres), self.site.shapes[shape].memory_per_cpu);
        tres.0.extend([(CPU.into(), cpus), (NODE.into(), nodes)]);
        for (name, given) in [(MEM, each_cpu * cpus), (MEM, job.layout.memory.into()), (GPU, job.layout.gpus.into())] {
            tres.0.extend((given > 0).then(|| (name.into(), given)));
        }
        tres.0.insert(BILLING.into(), billing::weighted(&tres, &partition.billing_weights, settings) as i64);
        let gates = self.limits.gates(&mut self.site.counters, ask, name, &tres, has_run)?.into();
        let accrual = self.limits.accrual(&mut self.site.counters, ask, name).into();
        Some(Choice { shape, gates, accrual, ..self.holding(job, name, &tres) })
    }

    /// A job in a reservation keeps to its nodes. In one of cores it takes nothing from the others, who have lost those.
    fn shape(&self, job: &Job, name: &str, partition: &Partition) -> Shape {
        let (mut shape, mut reserved) = (self.map.shape(&job.ask, job.layout, name, partition), NodeSet::default());
        for one in self.site.unavailable.iter().take(if job.ask.reservation.is_some() { usize::MAX } else { 0 }) {
            match one.reservation.as_ref().filter(|own| Some(own.id) == job.ask.reservation && !own.is_flexible) {
                Some(own) if own.cpus_on_each.is_some() => return Shape { allowed: shape.allowed, ..Shape::default() },
                Some(_) => reserved.add_all(&one.nodes),
                None => {}
            }
        }
        if reserved.count() > 0 {
            shape.allowed = shape.allowed.and(&reserved);
        }
        shape
    }

    /// As `Self::shapes` has it. `None` if no nodes hold the shape.
    fn place_of(&mut self, shape: Shape) -> Option<(usize, i64, i64)> {
        *self.shapes.entry(shape).or_insert_with_key(|shape| {
            let idle: Vec<Resources> = self.site.nodes.iter().map(|node| node.capacity).collect();
            let allocation = shape.place(&self.site.nodes, &idle, &shape.allowed)?;
            self.site.shapes.push(shape.clone());
            Some((
                self.site.shapes.len() - 1,
                allocation.iter().map(|(_, held)| held.cpus).sum(),
                allocation.len() as i64,
            ))
        })
    }

    /// A choice with which the job holds `tres`, without what it needs to start.
    fn holding(&mut self, job: &Job, name: &str, tres: &Tres) -> Choice {
        let (ask, calculator) = (&job.ask, self.calculator);
        let class = if calculator.settings.rules.preempt_type == Some(PreemptType::Qos) { &ask.qos } else { name };
        let points = calculator.fixed_points(job, name);
        let key = [name.into(), ask.qos.as_str().into(), tres.to_string().into()];
        let run = *self.run_places.entry(key).or_insert_with_key(|[_, _, held]| {
            self.runs.push(ask.as_run(name, held));
            self.runs.len() - 1
        });
        let next_user = self.users.len();
        Choice {
            run,
            partition: calculator.settings.partitions.keys().position(|known| known == name).unwrap_or(0),
            tier: calculator.tier(job, name),
            class: self.class_names.iter().position(|known| *known == class),
            reservation: ask.reservation,
            assoc: ask.assoc,
            user: *self.users.entry(ask.user.clone()).or_insert(next_user),
            fixed_points: if calculator.is_multifactor() { points.sum() - points[Term::Association] } else { 0.0 },
            time_limit: ask.planned_seconds(),
            limit_use: self.limits.limit_use(&mut self.site.counters, ask, name, tres),
            ..Choice::default()
        }
    }

    /// `jobs` as a replay that begins at `known.from` meets them, from what the records showed by `known.to`.
    pub fn submissions<'j>(
        &mut self,
        jobs: &'j [Job],
        wanted: impl Fn(&Job) -> bool,
        known: Window,
    ) -> Submissions<'j> {
        let (from, as_of, jobs) =
            (known.from, self.limits.controller.cluster.as_of, jobs.iter().filter(|job| wanted(job)));
        let mut all = Submissions::new(known, as_of, self.site.accrues_always, jobs.clone().count());
        let mut all_running = Vec::new();
        for rows in by_submission(jobs) {
            let running: Vec<&Job> = rows.iter().copied().filter(|job| job.is_running(from, as_of)).collect();
            let waiting = rows
                .iter()
                .filter(|job| job.waited_until > from && (job.ready < Time::NEVER || job.waited_until > known.to));
            let tasks: Vec<&Job> =
                waiting.flat_map(|&job| std::iter::repeat_n(job, job.tasks().clamp(1, MOST_TASKS) as usize)).collect();
            let Some(&first) = tasks.first().or(running.first()) else { continue };
            let needs_choices = (!tasks.is_empty() || !self.site.classes.is_empty()) && !first.is_barred();
            let choices = if needs_choices { self.choices(first, first.has_started(known.to)) } else { Arc::default() };
            let place = all.push(tasks, choices);
            all_running.extend(running.into_iter().map(|job| (place, job)));
        }
        self.place_running(all_running, &mut all);
        all.link_dependencies();
        all
    }

    /// Tells the replay where each job really ran. That is for a replay of the past, and never for an estimate.
    pub fn add_recorded_nodes<'j>(&mut self, jobs: &'j [Job], all: &mut Submissions<'j>) {
        for job in jobs.iter().filter(|job| !job.node_list.is_empty()) {
            all.recorded_nodes.entry(&job.node_list).or_insert_with(|| {
                self.site.recorded_nodes.push(self.map.set(&job.node_list));
                self.site.recorded_nodes.len() - 1
            });
        }
    }

    /// What real runs had spent under limits by each of `instants`, which are in order. `None` without such a limit.
    pub fn spent_by(&mut self, jobs: &[Job], instants: &[Time]) -> Option<Vec<Counters>> {
        let mut gates = self.choices.values().flat_map(|own| own.iter()).flat_map(|choice| &choice.gates);
        gates.find(|gate| gate.counter.quantity.is_cumulative())?;
        let (mut changes, from) = (Vec::new(), self.limits.controller.at);
        for job in jobs {
            let Some(span) = job.span().filter(|span| span.to > from) else { continue };
            let (counters, held) = (&mut self.site.counters, Tres::from_stored(&job.held));
            let limit_use = self.limits.limit_use(counters, &job.ask, &job.ask.partitions, &held);
            changes.extend([(span.from.max(from), true, limit_use.clone()), (span.to, false, limit_use)]);
        }
        changes.sort_by_key(|(at, ..)| *at);
        let (mut counters, mut changes, mut all) = (self.site.counters.clone(), changes.iter().peekable(), Vec::new());
        for &instant in instants {
            while let Some((at, starts, limit_use)) = changes.next_if(|(at, ..)| *at <= instant) {
                if *starts { counters.add(limit_use, *at, *at, &[]) } else { counters.remove(limit_use, *at, *at, &[]) }
            }
            all.push(counters.without_jobs(instant));
        }
        Some(all)
    }

    /// Each of the `running` jobs comes with the place of its submission.
    fn place_running<'j>(&mut self, mut running: Vec<(usize, &'j Job)>, all: &mut Submissions<'j>) {
        // Only a job on a single node is known to hold all that it has there, so those are placed first.
        running.sort_by_key(|(_, job)| (job.node_list.is_empty(), job.node_list.contains([',', '['])));
        let mut free: Vec<Resources> = self.site.nodes.iter().map(|node| node.capacity).collect();
        for (place, job) in running {
            let (key, name) = ((Arc::clone(&job.ask), job.held.clone()), &job.ask.partitions);
            if !self.held.contains_key(&key) {
                let choice = self.holding(job, name, &Tres::from_stored(&job.held));
                self.held.insert(key.clone(), choice.into());
            }
            let partition = self.calculator.settings.partitions.get(name.as_str());
            let needs_shape = job.node_list.is_empty() || job.ask.reservation.is_some();
            let shape = partition.filter(|_| needs_shape).map(|own| self.shape(job, name, own));
            let is_in_reserved_cores = shape.as_ref().is_some_and(|shape| shape.cpus == 0);
            let allocation =
                if is_in_reserved_cores { Vec::new() } else { self.map.allocation(job, shape.as_ref(), &mut free) };
            let choice = Arc::clone(&self.held[&key]);
            all.running.entry(place).or_default().push(PlacedRun { job, choice, allocation });
        }
        nodes::rebalance(all.running.values_mut().flatten().map(|run| &mut run.allocation).collect(), &mut free);
    }
}

/// Whether the partition starts jobs, and admits this one.
fn is_open(controller: &Controller, ask: &Ask, name: &str) -> bool {
    let route = ask.assoc.map(|assoc| Route { assoc, partition: name.into(), qos: ask.qos.as_str().into() });
    controller.partition(name).is_some_and(|own| matches!(own.rules.state, PartitionState::Up | PartitionState::Drain))
        && route.is_none_or(|route| {
            controller.partition_refusal(&route).is_none() && controller.below_threshold(&route).is_none()
        })
}
