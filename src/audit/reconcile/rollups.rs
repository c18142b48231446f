//! What slurmdbd has rolled up of a window, in the table that sreport would read for it.

use std::collections::BTreeSet;

use chrono::Timelike;
use chrono_tz::Tz;

use crate::engine::data::ClusterData;
use crate::model::cluster::Cluster;
use crate::model::error::Result;
use crate::model::records::{Grain, Rollup};
use crate::model::time::{DAY, HOUR, MINUTE, Period, Time, Window};
use crate::model::tres::CPU;
use crate::store::manifest::{FileEntry, StoredTable};

pub struct Rolled {
    /// `None` if the store has no rollups at all. Every finished hour is then taken to be rolled up.
    pub grain: Option<Grain>,
    /// The stretches of the window that have rows, in order.
    pub stretches: Vec<Window>,
    /// By association, without descendants: the CPU-seconds in those rows.
    pub own_seconds: Vec<f64>,
}

impl Rolled {
    pub fn read(data: &ClusterData, window: Window) -> Result<Self> {
        let cluster = &data.cluster;
        let mut own_seconds = vec![0.0; cluster.roster.histories().len()];
        if data.store.files(StoredTable::Rollups, &cluster.name).next().is_none() {
            let finished = Window::new(window.from, start_of_hour(cluster.as_of, cluster.zone));
            return Ok(Self { grain: None, stretches: vec![window.clip(finished)], own_seconds });
        }
        let grain = grain_for(cluster, window);
        let mut starts = BTreeSet::new();
        // A file at a time, since a year's hours can outnumber the jobs.
        for file in files(data, grain).filter(|file| file.meets(window)) {
            let rows: Vec<Rollup> = data.store.rows_of(&cluster.name, |entry| entry.path == file.path)?;
            for row in rows.iter().filter(|row| row.tres == CPU && (window.from..window.to).contains(&row.start)) {
                starts.insert(row.start);
                if let Some(assoc) = row.assoc_id.and_then(|id| cluster.roster.find_id_at(id, row.start)) {
                    own_seconds[assoc] += row.alloc_seconds as f64;
                }
            }
        }
        let mut stretches: Vec<Window> = Vec::new();
        for period in starts.into_iter().map(|start| period_of(grain, start, cluster.zone).clip(window)) {
            match stretches.last_mut().filter(|last| last.to >= period.from) {
                Some(last) => last.to = period.to,
                None => stretches.push(period),
            }
        }
        Ok(Self { grain: Some(grain), stretches, own_seconds })
    }

    /// The parts of `span` that are rolled up.
    pub fn parts_of(&self, span: Window) -> impl Iterator<Item = Window> {
        let first = self.stretches.partition_point(|stretch| stretch.to <= span.from);
        let parts = self.stretches[first..].iter().map(move |stretch| stretch.clip(span));
        parts.take_while(|part| part.seconds() > 0)
    }
}

/// The hours that are rolled up or, in a store without rollups, the finished hours of its runs.
pub fn default_window(data: &ClusterData) -> Window {
    let zone = data.cluster.zone;
    let hours = files(data, Grain::Hour)
        .filter_map(|file| file.ranges.times)
        .map(|starts| Window::new(starts.from, starts.to + HOUR));
    let all = hours.reduce(|a, b| Window::new(a.from.min(b.from), a.to.max(b.to))).unwrap_or_else(|| data.extent());
    Window::new(start_of_hour(all.from, zone), start_of_hour(all.to, zone))
}

/// The whole local hours that cover `window`.
pub fn whole_hours(window: Window, zone: Tz) -> Window {
    Window::new(start_of_hour(window.from, zone), start_of_hour(window.to + (HOUR - 1), zone))
}

fn files(data: &ClusterData, grain: Grain) -> impl Iterator<Item = &FileEntry> {
    data.store.files(StoredTable::Rollups, &data.cluster.name).filter(move |entry| entry.kind == grain.name())
}

fn start_of_hour(time: Time, zone: Tz) -> Time {
    let local = time.local(zone);
    time - i64::from(local.minute()) * MINUTE - i64::from(local.second())
}

/// The cluster's first row starts when it registered, which need not be on the hour.
fn period_of(grain: Grain, start: Time, zone: Tz) -> Window {
    match grain {
        Grain::Hour => whole_hours(Window::new(start, start + 1), zone),
        Grain::Day => Period::Day.around(start, zone),
        Grain::Month => Period::Month.around(start, zone),
    }
}

/// sreport reads the coarsest table that fits both ends, unless the window is not over yet.
fn grain_for(cluster: &Cluster, window: Window) -> Grain {
    let fits =
        |period: Period| [window.from, window.to].iter().all(|&end| period.around(end, cluster.zone).from == end);
    if !fits(Period::Day) || window.seconds() < DAY || window.to > cluster.as_of {
        Grain::Hour
    } else if fits(Period::Month) {
        Grain::Month
    } else {
        Grain::Day
    }
}
