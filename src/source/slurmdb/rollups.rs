//! Reads the rollup tables that `sreport` reads.

use super::catalogue::Catalogue;
use super::query::{Database, DbValue, Decode, TableQuery};
use crate::model::delivery::{Batcher, Position, Sink, SourceBatch};
use crate::model::error::{Error, Result};
use crate::model::records::{Grain, Rollup};
use crate::model::time::Time;

/// Delivers the rows of each grain from the earliest period that was rolled up since `position`, and moves it.
pub fn read(
    database: &mut dyn Database,
    catalogue: &Catalogue,
    cluster: &str,
    position: &mut Position,
    sink: &mut Sink,
) -> Result<()> {
    let mut batcher = Batcher::new(cluster, SourceBatch::Rollups, sink);
    for grain in Grain::ALL {
        let table = |name| TableQuery::named(name, cluster).by(grain);
        let (mut own, mut associations) = (table("cluster_rollups"), table("association_rollups"));
        if let Some((written, latest)) = position.rollups.get(&grain) {
            // A late job or a runaway fix makes slurmdbd go back. The cluster's rows are few, and show how far.
            let rolled = table("rollup_dates").only("rolled_since", &[&written.0, &written.0, &latest.0]);
            let Some(from) = rolled
                .collect(database, |row| row["time_start"].int())
                .map(|starts| starts.into_iter().flatten().min())?
            else {
                continue;
            };
            // A period is rolled up after it has begun, unless an admin has asked for one in the future.
            let since = |query: TableQuery| query.only("started_since", &[&from, &from.min(written.0)]);
            (own, associations) = (since(own), since(associations));
        }
        let row = |tres: &DbValue, start: &DbValue, allocated: &DbValue| Rollup {
            grain,
            start: start.time().unwrap_or_default(),
            tres: catalogue.tres_name(tres.int().unwrap_or_default()),
            alloc_seconds: allocated.int().unwrap_or(i64::MAX),
            ..Rollup::default()
        };
        let misshapen = || Error::new("a rollup row has the wrong number of columns");
        database.read(&own, &mut |values| {
            let [tres, start, written, count, allocated, down, planned_down, idle, planned, reserved, over] = values
            else {
                return Err(misshapen());
            };
            let mark = position.rollups.entry(grain).or_insert((Time::DAWN, Time::DAWN));
            *mark = (mark.0.max(written.time().unwrap_or_default()), mark.1.max(start.time().unwrap_or_default()));
            batcher.push(Rollup {
                count: count.int(),
                down_seconds: down.int(),
                planned_down_seconds: planned_down.int(),
                idle_seconds: idle.int(),
                // 20.11 calls it reserved.
                planned_seconds: planned.int().or(reserved.int()),
                over_seconds: over.int(),
                ..row(tres, start, allocated)
            })
        })?;
        database.read(&associations, &mut |values| {
            let [id, tres, start, _, allocated] = values else { return Err(misshapen()) };
            batcher.push(Rollup { assoc_id: id.int(), ..row(tres, start, allocated) })
        })?;
    }
    batcher.finish()
}
