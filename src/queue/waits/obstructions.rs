//! When something other than its priority held a waiting job: other jobs' runs under a limit, or a reservation.

use foldhash::HashMap;

use super::contest::OrderCause;
use crate::engine::data::ClusterData;
use crate::engine::queue::ask::Ask;
use crate::engine::queue::jobs::Job;
use crate::engine::queue::limits::kept::CountersFor;
use crate::engine::queue::limits::shared::SharedLimits;
use crate::engine::queue::limits::{self, NodeNumbers};
use crate::engine::queue::nodes::NodeMap;
use crate::engine::queue::unavailability::{self, ShutOut};
use crate::model::Text;
use crate::model::error::Result;
use crate::model::time::{Time, Window};
use crate::model::tres::{CPU, Tres};
use crate::policy::limits::counters::{Counters, LimitGate, LimitUse};

pub struct Obstructions {
    pub limits: LimitTimes,
    /// In order of their starts. Outages are among them only at the window's end.
    pub shut_out: Vec<ShutOut>,
}

impl Obstructions {
    pub fn new(data: &ClusterData, job: &Job, partition: &str, jobs: &[Job], window: Window) -> Result<Self> {
        let (last, limits) = (window.to - 1, LimitTimes::new(data, job, partition, jobs, window));
        let settings = data.cluster.settings.at(last);
        let Some(own) = settings.partitions.get(partition) else { return Ok(Self { limits, shut_out: Vec::new() }) };
        let map = NodeMap::new(settings);
        let unavailable = unavailability::load(data, &map, jobs, Window::new(window.from, last))?;
        let shape = map.shape(&job.ask, job.layout, partition, own);
        Ok(Self { limits, shut_out: ShutOut::all(&unavailable, &map.nodes, job, &shape, last) })
    }

    pub fn at(&self, at: Time) -> Option<OrderCause> {
        let is_reserved =
            |one: &ShutOut| one.cause.reservation.is_some() && (one.window.from..one.window.to).contains(&at);
        let reservation = || self.shut_out.iter().any(is_reserved).then_some(OrderCause::Reservation);
        self.limits.at(at).cloned().map(OrderCause::Limit).or_else(reservation)
    }

    /// Forgets what seems to have held the job `at` the time when it started. Slurm must have seen that another way.
    pub fn check_against_start(&mut self, at: Time) {
        self.limits.0.retain(|(_, full)| !contains(full, at));
        self.shut_out.retain(|one| one.window.to <= at);
    }
}

/// For each limit that was ever full: squeue's word for it, and the times, in order.
pub struct LimitTimes(pub Vec<(Text, Vec<Window>)>);

impl LimitTimes {
    /// Within `window`, under the limits on running jobs, TRES, run minutes and licences that were in force at its end.
    fn new(data: &ClusterData, job: &Job, partition: &str, jobs: &[Job], window: Window) -> Self {
        let (controller, as_of) =
            (limits::controller(&data.cluster, window.to - 1, CountersFor::Limited), data.cluster.as_of);
        let mut limits = SharedLimits::new(&controller, controller.at);
        let mut counters = Counters::new(window.from, controller.counters.tres.clone());
        let mut tres = Tres::from_stored(&job.ask.tres);
        tres.add(CPU, (i64::from(job.layout.cpus) - tres.count(CPU)).max(0));
        let mut gates = limits.gates(&mut counters, &job.ask, partition, &tres, true).unwrap_or_default();
        gates.retain(|gate| !gate.counter.quantity.is_cumulative());

        let (mut uses, mut numbers) = (HashMap::<(&Ask, &str), LimitUse>::default(), NodeNumbers::default());
        let mut changes: Vec<(Time, bool, &Job)> = Vec::new();
        for other in jobs.iter().filter(|_| !gates.is_empty()) {
            let Some(span) = other.span() else { continue };
            // A run counts from the second after its start, so that the room which it took was there until it took it.
            let to = if other.is_running(as_of, as_of) { Time::NEVER } else { span.to };
            let counted = Window::new(span.from + 1, to).clip(window);
            let limit_use = uses.entry((&other.ask, &other.held)).or_insert_with(|| {
                limits.limit_use(&mut counters, &other.ask, &other.ask.partitions, &Tres::from_stored(&other.held))
            });
            if counted.seconds() > 0 && gates.iter().any(|gate| limit_use.scopes.contains(&gate.counter.scope)) {
                changes.extend([(counted.from, true, other), (counted.to, false, other)]);
            }
        }
        changes.sort_by_key(|(at, ..)| *at);

        let (mut full, mut since) = (vec![Vec::new(); gates.len()], window.from);
        for (at, starts, other) in changes {
            for (gate, full) in gates.iter().zip(&mut full) {
                full.extend(time_without_room(&counters, gate, Window::new(since, at)));
            }
            let (limit_use, nodes) = (&uses[&(&*other.ask, other.held.as_str())], numbers.of(other, &counters));
            match starts {
                true => counters.add(limit_use, at, other.deadline(), &nodes),
                false => counters.remove(limit_use, at, other.deadline(), &nodes),
            }
            since = at;
        }
        Self(gates.into_iter().map(|gate| gate.reason).zip(full).filter(|(_, full)| !full.is_empty()).collect())
    }

    /// The limit that was full `at` that time, if any was.
    pub fn at(&self, at: Time) -> Option<&Text> {
        self.0.iter().find(|(_, full)| contains(full, at)).map(|(reason, _)| reason)
    }

    /// For how long within `window` any limit was full.
    pub fn seconds(&self, window: Window) -> i64 {
        let all = Window::union(self.0.iter().flat_map(|(_, full)| full).copied().collect());
        all.into_iter().map(|full| full.clip(window).seconds()).sum()
    }
}

fn contains(windows: &[Window], at: Time) -> bool {
    windows.get(windows.partition_point(|window| window.to <= at)).is_some_and(|window| window.from <= at)
}

/// No job starts or ends within `window`. Run minutes fall meanwhile, so room can come at any moment of it.
fn time_without_room(counters: &Counters, gate: &LimitGate, window: Window) -> Option<Window> {
    let (mut full_until, mut room_from) = (window.from, window.to);
    while full_until < room_from {
        let middle = full_until + (room_from - full_until) / 2;
        if counters.has_room(gate, middle) { room_from = middle } else { full_until = middle + 1 }
    }
    Some(Window::new(window.from, full_until)).filter(|full| full.seconds() > 0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::time::MINUTE;
    use crate::policy::limits::counters::{Quantity, Scope};

    /// The minutes out of 50 without `room`, beside a run of 4 CPUs whose limit ends after 100.
    fn full(quantity: Quantity, room: i64) -> Option<i64> {
        let mut counters = Counters::new(Time(0), vec![CPU.into()]);
        let run = counters.limit_use(vec![Scope::Cluster], &Tres::from_stored("cpu=4"), 1.0);
        counters.add(&run, Time(0), Time(100 * MINUTE), &[]);
        let counter = counters.counter(0, quantity, CPU).unwrap();
        let gate = LimitGate { counter, sets_aside: false, room, limit: room, reason: "".into() };
        time_without_room(&counters, &gate, Window::new(Time(0), Time(50 * MINUTE)))
            .map(|full| (full.seconds() + MINUTE - 1) / MINUTE)
    }

    #[test]
    fn a_limit_is_full_while_others_leave_too_little() {
        assert_eq!([full(Quantity::Held, 4), full(Quantity::Held, 3)], [None, Some(50)]);
        // After 25 minutes the run has 4 x 75 CPU-minutes left.
        assert_eq!([full(Quantity::RunMinutes, 400), full(Quantity::RunMinutes, 300)], [None, Some(25)]);
    }
}
