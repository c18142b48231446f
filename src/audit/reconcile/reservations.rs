//! The idle time of reservations, as the rollup charges it to those who could have used it.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::rollups::Rolled;
use crate::engine::data::ClusterData;
use crate::model::error::Result;
use crate::model::hostlist;
use crate::model::records::{Event, Reservation};
use crate::model::time::{HOUR, Time, Window};
use crate::model::tree::AssocIndex;
use crate::model::tres::{CPU, Tres};

/// The state bit of a node that is in maintenance, whose events the rollup skips.
const MAINTENANCE: i64 = 0x8000;

/// CPU-seconds for each association. `uses` holds the reservation's id and the times of each run that was in one.
pub fn idle_charges(data: &ClusterData, rolled: &Rolled, uses: &[(i64, Window)]) -> Result<Vec<(AssocIndex, i64)>> {
    let mut reservations: Vec<Reservation> = data.store.rows(&data.cluster.name)?;
    reservations.retain(|reservation| rolled.parts_of(span(reservation)).next().is_some());
    if reservations.is_empty() {
        return Ok(Vec::new());
    }
    let mut outages: Vec<Event> = data.store.rows(&data.cluster.name)?;
    outages.retain(|event| {
        !event.node.is_empty() && event.state & MAINTENANCE == 0 && rolled.parts_of(event.window()).next().is_some()
    });
    let mut by_reservation = HashMap::<i64, Vec<Window>>::default();
    uses.iter().for_each(|&(id, span)| by_reservation.entry(id).or_default().push(span));
    let mut charges = Vec::new();
    for reservation in &reservations {
        let ids: BTreeSet<i64> = reservation.assoc_ids.split(',').filter_map(|id| id.parse().ok()).collect();
        let uses = by_reservation.get(&reservation.id).map_or(&[][..], Vec::as_slice);
        // Each hour's remainder is dropped.
        let each: i64 =
            idle_by_hour(reservation, rolled, uses, &outages).map(|idle| idle / ids.len().max(1) as i64).sum();
        charges.extend(
            ids.iter().filter_map(|&id| data.cluster.roster.find_id_at(id, reservation.start)).map(|node| (node, each)),
        );
    }
    Ok(charges)
}

fn span(reservation: &Reservation) -> Window {
    let from = reservation.start.max(reservation.forced_start.unwrap_or_default());
    Window::new(from, reservation.end.unwrap_or(Time::NEVER))
}

fn idle_by_hour(
    reservation: &Reservation,
    rolled: &Rolled,
    uses: &[Window],
    outages: &[Event],
) -> impl Iterator<Item = i64> {
    let (span, cpus) = (span(reservation), Tres::from_stored(&reservation.tres).count(CPU));
    let origin = rolled.stretches.first().map_or(Time::DAWN, |stretch| stretch.from);
    let mut hours = BTreeMap::<i64, i64>::new();
    let mut add = |window: Window, cpus: i64| {
        for part in rolled.parts_of(window.clip(span)) {
            for hour in (part.from - origin) / HOUR..=(part.to - 1 - origin) / HOUR {
                let from = origin + hour * HOUR;
                *hours.entry(hour).or_default() += cpus * part.clip(Window::new(from, from + HOUR)).seconds();
            }
        }
    };
    add(span, cpus);
    // However small, a job uses up the whole reservation for as long as it runs, and jobs side by side add up.
    uses.iter().for_each(|&used| add(used, -cpus));
    let nodes: BTreeSet<String> = hostlist::expand(&reservation.node_list).into_iter().flatten().collect();
    let is_inside = |event: &&Event| event.window().clip(span).seconds() > 0 && nodes.contains(event.node.as_str());
    outages.iter().filter(is_inside).for_each(|event| add(event.window(), -event.tres.count(CPU)));
    hours.into_values().map(|idle| idle.max(0))
}
