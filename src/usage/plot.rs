//! The picture of `usage`.

use std::collections::BTreeMap;

use super::table::UsageRow;
use super::{Key, Question};
use crate::model::cluster::Cluster;
use crate::model::time::{Period, Window};
use crate::model::tres::{BILLING, CPU};
use crate::model::units::Seconds;
use crate::output::chart::picture::{MOST_ROWS, Panel, Picture};
use crate::output::chart::{self, Axis, Chart, GREY, NameRows, PALETTE, Series, SeriesShape};
use crate::output::number::amount;
use crate::output::prose::{hours_of, period_name};

/// For each cluster, a chart of the CPUs and one of each other TRES that was held, billing aside. `windows` has what
/// was asked of each cluster.
pub fn picture(question: &Question, windows: &[(&Cluster, Window)], rows: &[UsageRow], heading: &str) -> Picture {
    let finest = [Key::Day, Key::Week, Key::Month, Key::Year].into_iter().find(|key| question.by.contains(key));
    let mut panels = Vec::new();
    for &(cluster, window) in windows {
        let own: Vec<&UsageRow> = rows.iter().filter(|row| row.cluster == cluster.name).collect();
        for (index, tres) in question.tres().into_iter().enumerate() {
            let is_held = own.iter().any(|row| row.group.seconds[index] > 0.0);
            if tres == BILLING || (tres != CPU && !is_held) {
                continue;
            }
            let held = |row: &&UsageRow| HeldHours {
                name: name(question, row),
                window: row.group.window,
                hours: Seconds(row.group.seconds[index]).hours().0,
                cpu_seconds: row.group.seconds[0],
            };
            let held: Vec<HeldHours> = own.iter().map(held).collect();
            let chart = match finest.and_then(Key::period) {
                // An account and those below it would be counted twice in a stack.
                Some(period) => over_time(held, period, !question.tree, cluster, window, tres),
                None => by_name(held, tres),
            };
            panels.push(Panel { text: if windows.len() > 1 { cluster.name.clone() } else { String::new() }, chart });
        }
    }
    Picture { heading: heading.into(), panels }
}

struct HeldHours {
    name: String,
    window: Window,
    hours: f64,
    /// It orders the series, so that a name has the same colour in the chart of each TRES.
    cpu_seconds: f64,
}

/// A row's names, without its dates.
fn name(question: &Question, row: &UsageRow) -> String {
    let named = question.by.iter().zip(&row.group.names).filter(|(key, _)| key.period().is_none());
    let names: Vec<&str> = named.map(|(_, name)| if name.is_empty() { "(none)" } else { name }).collect();
    if names.is_empty() { row.cluster.clone() } else { names.join(", ") }
}

fn by_name(mut held: Vec<HeldHours>, tres: &str) -> Chart {
    held.sort_by(|a, b| b.hours.total_cmp(&a.hours));
    let names: Vec<String> = held.iter().map(|one| one.name.clone()).collect();
    let remarks: Vec<String> = held.iter().map(|one| amount(one.hours)).collect();
    let bars = Series::new("", PALETTE[0], SeriesShape::Bar, held.iter().map(|one| one.hours).enumerate());
    chart::by_name(
        NameRows { remarks: &remarks, ..NameRows::first(MOST_ROWS, &names) },
        Axis::of(&hours_of(tres)),
        &[bars],
    )
}

fn over_time(
    held: Vec<HeldHours>,
    period: Period,
    stacks: bool,
    cluster: &Cluster,
    asked: Window,
    tres: &str,
) -> Chart {
    let window = held.iter().map(|one| one.window).reduce(Window::joined).unwrap_or(Window::new(asked.to, asked.to));
    let mut by_name = BTreeMap::<String, (f64, BTreeMap<_, f64>)>::new();
    for one in held {
        let (cpu_seconds, points) = by_name.entry(one.name).or_default();
        *cpu_seconds += one.cpu_seconds;
        if one.hours > 0.0 {
            *points.entry(period.around(one.window.from, cluster.zone).from).or_default() += one.hours;
        }
    }
    let mut named = Vec::from_iter(by_name);
    named.sort_by(|(_, (a, _)), (_, (b, _))| b.total_cmp(a));
    let shape = if stacks { SeriesShape::Bar } else { SeriesShape::Line };
    let series = named.into_iter().map(|(name, (_, points))| Series::new(name, GREY, shape, points)).collect();
    let title = format!("{} a {}", hours_of(tres), period_name(period));
    chart::by_period(period, window, cluster.zone, Axis::of(&title), &chart::largest_in_colour(series))
}
