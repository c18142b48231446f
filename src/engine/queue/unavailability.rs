//! When nodes took no jobs, or only those of a reservation.

use super::jobs::Job;
use super::nodes::NodeMap;
use crate::engine::data::ClusterData;
use crate::model::error::Result;
use crate::model::records::{Event, Reservation};
use crate::model::time::{Time, Window};
use crate::model::tres::{CPU, Tres};
use crate::policy::scheduler::input::{NodeUnavailability, Reserved};
use crate::policy::scheduler::nodes::{Node, Shape};

/// The state bit of a node that is powered down to save energy, and so takes jobs as usual.
const POWERED_DOWN: i64 = 0x1000;
/// A reservation's flags.
const MAINT: i64 = 0x1;
const ANY_NODES: i64 = 0x400;
const OVERLAP: i64 = 0x4000;
const FLEX: i64 = 0x200_0000;

/// The outages that meet `known`, and every reservation that is not over by its start, in order of their starts.
pub fn load(data: &ClusterData, map: &NodeMap, jobs: &[Job], known: Window) -> Result<Vec<NodeUnavailability>> {
    let outage = |window, nodes| NodeUnavailability { window, nodes, reservation: None };
    let mut all: Vec<_> =
        data.cluster.outages.iter().map(|&window| outage(window, (0..map.nodes.len()).collect())).collect();
    for event in data.store.rows::<Event>(&data.cluster.name)? {
        if !event.node.is_empty() && event.state & POWERED_DOWN == 0 && event.window().to > known.from {
            all.push(outage(event.window(), map.set(&event.node)));
        }
    }
    for row in data.store.rows::<Reservation>(&data.cluster.name)? {
        let window = Window::new(row.start, row.end.unwrap_or(Time::NEVER));
        if window.seconds() > 0 && window.to > known.from && !(row.deleted && window.from > data.cluster.as_of) {
            all.push(reservation(map, row, window));
        }
    }
    all.retain(|one| one.window.to > known.from);
    all.sort_by_key(|one| one.window.from);
    date_reservations(&mut all, map, jobs, known.to);
    Ok(as_known(&all, known.to))
}

/// Without the outages that begin after `at`. Those that have not ended by then are taken to go on.
pub fn as_known(all: &[NodeUnavailability], at: Time) -> Vec<NodeUnavailability> {
    let mut known: Vec<_> =
        all.iter().filter(|one| one.reservation.is_some() || one.window.from <= at).cloned().collect();
    for outage in known.iter_mut().filter(|one| one.reservation.is_none() && one.window.to > at) {
        outage.window.to = Time::NEVER;
    }
    known
}

/// A time in which a job cannot start, since too few of its nodes are left.
#[derive(Debug, Clone)]
pub struct ShutOut {
    /// Before a reservation, it begins as soon as the job's time limit would reach into that.
    pub window: Window,
    pub cause: NodeUnavailability,
}

impl ShutOut {
    /// Each reservation that alone leaves too few nodes, and the outages `at` that time if together they do. They are in
    /// order of their starts.
    pub fn all(unavailable: &[NodeUnavailability], nodes: &[Node], job: &Job, shape: &Shape, at: Time) -> Vec<Self> {
        let (mut all, mut working) = (Vec::new(), shape.allowed.clone());
        if job.ask.reservation.is_some() || unavailable.is_empty() || !shape.fits_when_idle(nodes, &shape.allowed) {
            return all;
        }
        for cause in unavailable.iter().filter(|one| one.nodes.meets(&shape.allowed)) {
            let (mut left, mut window) = (shape.allowed.clone(), cause.window);
            match &cause.reservation {
                Some(own) if own.cpus_on_each.is_none() => {
                    window.from = own.known_from.max(window.from - job.ask.planned_seconds() + 1);
                    left.remove_all(&cause.nodes);
                }
                None if (window.from..window.to).contains(&at) => {
                    working.remove_all(&cause.nodes);
                    left = working.clone();
                }
                _ => continue,
            }
            if !shape.fits_when_idle(nodes, &left) {
                all.push(Self { window, cause: cause.clone() });
            }
        }
        all.sort_by_key(|one| one.window.from);
        all
    }

    /// Those of `all` that follow each other without a gap from `at` on.
    pub fn unbroken_from(mut all: Vec<Self>, mut at: Time) -> Vec<Self> {
        all.retain(|one| {
            let holds = (one.window.from..one.window.to).contains(&at);
            at = if holds { one.window.to } else { at };
            holds
        });
        all
    }

    /// squeue's words.
    pub fn reason(&self) -> &'static str {
        match &self.cause.reservation {
            Some(own) if own.is_maintenance => "ReqNodeNotAvail, Reserved for maintenance",
            _ => "ReqNodeNotAvail",
        }
    }
}

fn reservation(map: &NodeMap, row: Reservation, window: Window) -> NodeUnavailability {
    let (nodes, cpus) = (map.set(&row.node_list), Tres::from_stored(&row.tres).count(CPU));
    let all_cpus: i64 = nodes.iter().map(|node| map.nodes[node].capacity.cpus).sum();
    let is_maintenance = row.flags & MAINT != 0;
    let reserved = Reserved {
        id: row.id,
        name: row.name,
        known_from: Time::DAWN,
        // The records have only the sum, which is taken to be spread evenly.
        cpus_on_each: (0 < cpus && cpus < all_cpus && !is_maintenance)
            .then(|| (cpus + nodes.count() - 1) / nodes.count()),
        is_maintenance,
        is_flexible: row.flags & (FLEX | ANY_NODES) != 0 || nodes.count() == 0,
        may_overlap: row.flags & (MAINT | OVERLAP) != 0,
    };
    NodeUnavailability { window, nodes, reservation: Some(reserved) }
}

/// The database does not say when a reservation was made. It was after any start of a job whose time limit reaches into it.
fn date_reservations(all: &mut [NodeUnavailability], map: &NodeMap, jobs: &[Job], known_until: Time) {
    let mut reservations: Vec<_> = all.iter_mut().filter(|one| one.reservation.is_some()).collect();
    for job in jobs.iter().filter(|job| job.ask.reservation.is_none()) {
        let Some(start) = job.span().map(|span| span.from).filter(|&start| start <= known_until) else { continue };
        let [first, last] =
            [start + 1, job.deadline()].map(|time| reservations.partition_point(|one| one.window.from < time));
        if first >= last {
            continue;
        }
        let nodes = map.set(&job.node_list);
        for one in reservations[first..last].iter_mut().filter(|one| one.nodes.meets(&nodes)) {
            let Some(own) = &mut one.reservation else { continue };
            let unreserved = |cpus| nodes.iter().map(|node| map.nodes[node].capacity.cpus - cpus).sum::<i64>();
            if own.cpus_on_each.is_none_or(|cpus| Tres::from_stored(&job.held).count(CPU) > unreserved(cpus)) {
                own.known_from = own.known_from.max(start + 1);
            }
        }
    }
}
