//! The table of `efficiency`, and what must be said beside it.

pub mod job;

use super::used::MOST_PLAUSIBLE;
use super::{EfficiencyGroup, EfficiencySums};
use crate::model::units::Seconds;
use crate::output::number::{amount, counted, percent};
use crate::output::table::{Cell, Column, Style, Table};
use crate::usage::Key;

const JOULES_IN_KWH: f64 = 3.6e6;

pub struct EfficiencyRow {
    pub cluster: String,
    pub group: EfficiencyGroup,
}

/// The figures for scripts, the same for a group and for a job.
fn data(sums: &EfficiencySums) -> [(&'static str, Cell); 15] {
    [
        ("runs", Cell::Int(sums.runs() as i64)),
        ("measured_runs", Cell::Int(sums.measured_runs() as i64)),
        ("cpu_seconds", Cell::sum(sums.cpu_seconds())),
        ("used_cpu_seconds", sums.used_cpu_seconds().into()),
        ("cpu_efficiency", sums.cpu_efficiency().into()),
        ("memory_efficiency", sums.memory_efficiency().into()),
        ("measured_cpu_seconds", Cell::sum(sums.measured_cpu_seconds())),
        ("idle_cpu_seconds", sums.idle_cpu_seconds().into()),
        ("doubtful_cpu_seconds", sums.doubtful_cpu_seconds().into()),
        ("unused_mem_seconds", sums.unused_mib_seconds().into()),
        ("implausible_runs", Cell::Int(sums.implausible_runs() as i64)),
        ("gpu_seconds", Cell::sum(sums.gpu_seconds())),
        ("measured_gpu_seconds", Cell::sum(sums.measured_gpu_seconds())),
        ("gpu_peak_utilisation", sums.gpu_peak().into()),
        ("energy_joules", sums.joules().into()),
    ]
}

/// The figures for people.
fn shown(sums: &EfficiencySums) -> [(&'static str, Style, Cell); 9] {
    let hundredths = |fraction: Option<f64>| fraction.map(|fraction| 100.0 * fraction);
    let or_unknown = |fraction: Option<f64>| hundredths(fraction).map_or("unknown".into(), Cell::from);
    [
        ("Runs", Style::Amount, Cell::Int(sums.runs() as i64)),
        ("CPU-hours", Style::SecondsAsHours, sums.cpu_seconds().into()),
        ("Measured", Style::Percent, hundredths(sums.measured_part()).into()),
        ("CPU used", Style::Percent, or_unknown(sums.cpu_efficiency())),
        ("Idle CPU-hours", Style::SecondsAsHours, sums.idle_cpu_seconds().into()),
        ("Memory used", Style::Percent, or_unknown(sums.memory_efficiency())),
        ("Unused GiB-hours", Style::SecondsAsHours, sums.unused_mib_seconds().map(|mib| mib / 1024.0).into()),
        ("GPU peak", Style::Percent, hundredths(sums.gpu_peak()).into()),
        ("kWh", Style::Amount, sums.joules().map(|joules| joules / JOULES_IN_KWH).into()),
    ]
}

/// A column that would be blank throughout is not shown to people.
pub fn table(keys: &[Key], rows: Vec<EfficiencyRow>) -> Table<'static> {
    let heading =
        |key: &Key| if *key == Key::Qos { "QOS".into() } else { key.name()[..1].to_uppercase() + &key.name()[1..] };
    let mut columns: Vec<Column> = keys.iter().map(|key| Column::text(key.name(), &heading(key))).collect();
    let mut total = EfficiencySums::default();
    rows.iter().for_each(|row| total.merge(&row.group.sums));
    columns.extend(data(&total).map(|(name, _)| Column::data(name)));
    columns.extend(
        shown(&total).map(|(heading, style, cell)| Column::new("", heading, style).shown_if(cell != Cell::Null)),
    );
    let adds_cluster = !keys.contains(&Key::Cluster);
    let is_mixed = rows.windows(2).any(|pair| pair[0].cluster != pair[1].cluster);
    columns.extend(adds_cluster.then(|| Column::text("cluster", "Cluster").shown_if(is_mixed)));
    let cells = move |EfficiencyRow { cluster, group }: EfficiencyRow| {
        let mut cells: Vec<Cell> = group.names.iter().map(Cell::from).collect();
        cells.extend(data(&group.sums).map(|(_, cell)| cell));
        cells.extend(shown(&group.sums).map(|(.., cell)| cell));
        cells.extend(adds_cluster.then(|| cluster.into()));
        cells
    };
    Table::new(columns, rows.into_iter().map(cells))
}

/// How much was measured, and how far the figures can be trusted. Empty without runs.
pub fn summary(total: &EfficiencySums) -> String {
    let mut sentences = vec![match total.measured_part() {
        None => return String::new(),
        Some(_) if total.measured_runs() + total.implausible_runs() == 0 => format!("No run was measured. {WHY_NONE}"),
        Some(0.0) => "No run's CPU time was measured.".into(),
        Some(1.0) => "Every run's CPU time was measured.".into(),
        Some(0.9995..) => "Nearly all of the CPU-hours were measured.".into(),
        Some(part) => format!(
            "The runs that were measured held {} of the CPU-hours, and the other figures are of those runs alone.",
            percent(part)
        ),
    }];
    if let Some(doubtful) = total.doubtful_cpu_seconds().filter(|&seconds| seconds > 0.0) {
        let share = doubtful / total.idle_cpu_seconds().unwrap_or(doubtful);
        sentences.extend((share >= 0.01).then(|| {
            format!(
                "Of the idle CPU-hours, {} ({}) may not have been idle: Slurm can miss work in a job that is killed, or \
                 that uses other nodes without srun.",
                amount(Seconds(doubtful).hours()),
                percent(share)
            )
        }));
    }
    if total.implausible_runs() > 0 {
        sentences.push(format!(
            "For {}, Slurm has a figure over {MOST_PLAUSIBLE} times the allocation, which is left out.",
            counted(total.implausible_runs(), "run")
        ));
    }
    if total.gpu_peak().is_some() {
        sentences.push(format!(
            "The GPU peak is each run's busiest sample, so the mean utilisation is lower; it covers {} of the GPU-hours.",
            percent(total.measured_gpu_seconds() / total.gpu_seconds())
        ));
    }
    sentences
        .extend(total.joules().map(|_| "Energy is that of whole nodes, so jobs that shared one each count it.".into()));
    sentences.join(" ")
}

const WHY_NONE: &str = "Slurm measures a step when it ends, and only if slurm.conf has a JobAcctGatherType. The steps \
                        must then reach the store before Slurm purges them: --no-steps and sacct's -X leave them out.";
