//! The table of `efficiency`, and what must be said beside it.

mod advice;
pub mod job;

use super::EfficiencySums;
use super::used::MOST_PLAUSIBLE;
use crate::model::Text;
use crate::model::units::Seconds;
use crate::output::columns::TableBuilder;
use crate::output::number::{amount, counted, percent};
use crate::output::table::{Cell, Style, Table};
use crate::usage::Key;
use crate::usage::table::{with_cluster, with_keys};

const JOULES_IN_KWH: f64 = 3.6e6;

pub struct EfficiencyRow {
    pub cluster: String,
    /// In the order of the question's keys.
    pub names: Vec<Text>,
    pub sums: EfficiencySums,
}

/// The figures for scripts, the same for a group and for a job.
fn with_data<'a, Row: 'a>(table: TableBuilder<'a, Row>, sums: fn(&Row) -> &EfficiencySums) -> TableBuilder<'a, Row> {
    table
        .data("runs", move |row| sums(row).runs())
        .data("measured_runs", move |row| sums(row).measured_runs())
        .data("cpu_seconds", move |row| Cell::sum(sums(row).cpu_seconds()))
        .data("used_cpu_seconds", move |row| sums(row).used_cpu_seconds())
        .data("cpu_efficiency", move |row| sums(row).cpu_efficiency())
        .data("memory_efficiency", move |row| sums(row).memory_efficiency())
        .data("measured_cpu_seconds", move |row| Cell::sum(sums(row).measured_cpu_seconds()))
        .data("idle_cpu_seconds", move |row| sums(row).idle_cpu_seconds())
        .data("doubtful_cpu_seconds", move |row| sums(row).doubtful_cpu_seconds())
        .data("unused_mem_seconds", move |row| sums(row).unused_mib_seconds())
        .data("implausible_runs", move |row| sums(row).implausible_runs())
        .data("gpu_seconds", move |row| Cell::sum(sums(row).gpu_seconds()))
        .data("measured_gpu_seconds", move |row| Cell::sum(sums(row).measured_gpu_seconds()))
        .data("gpu_peak_utilisation", move |row| sums(row).gpu_peak())
        .data("energy_joules", move |row| sums(row).joules())
        .data("memory_measured_part", move |row| sums(row).memory_measured_part())
        .data("energy_measured_part", move |row| sums(row).energy_measured_part())
}

/// People are not shown a column that would be blank throughout, or that would repeat `Measured`.
pub fn table(keys: &[Key], rows: Vec<EfficiencyRow>) -> Table<'static> {
    type Figure = fn(&EfficiencySums) -> Option<f64>;
    let any = |figure: Figure| rows.iter().any(|row| figure(&row.sums).is_some());
    let differs = |part: Figure| rows.iter().any(|row| part(&row.sums) != row.sums.measured_part());
    let has = [any(EfficiencySums::idle_cpu_seconds), any(EfficiencySums::unused_mib_seconds)];
    let (has_gpus, has_energy) = (any(EfficiencySums::gpu_peak), any(EfficiencySums::joules));
    let memory_differs = differs(EfficiencySums::memory_measured_part);
    let energy_differs = has_energy && differs(EfficiencySums::energy_measured_part);
    let is_mixed = rows.windows(2).any(|pair| pair[0].cluster != pair[1].cluster);
    let hundredths = |fraction: Option<f64>| fraction.map(|fraction| 100.0 * fraction);
    let or_unknown = move |fraction: Option<f64>| hundredths(fraction).map_or("unknown".into(), Cell::from);
    let table = with_data(with_keys(Table::of(rows), keys, |row| &row.names), |row| &row.sums)
        .number("", "Runs", Style::Amount, |row| row.sums.runs())
        .number("", "CPU-hours", Style::SecondsAsHours, |row| row.sums.cpu_seconds())
        .number("", "Measured", Style::Percent, |row| row.sums.measured_part().map(part))
        .number("", "CPU used", Style::Percent, move |row| or_unknown(row.sums.cpu_efficiency()))
        .number("", "Idle CPU-hours", Style::SecondsAsHours, |row| row.sums.idle_cpu_seconds())
        .shown_if(has[0])
        .number("", "Memory measured", Style::Percent, |row| row.sums.memory_measured_part().map(part))
        .shown_if(memory_differs)
        .number("", "Memory used", Style::Percent, move |row| or_unknown(row.sums.memory_efficiency()))
        .number("", "Unused GiB-hours", Style::SecondsAsHours, |row| Some(row.sums.unused_mib_seconds()? / 1024.0))
        .shown_if(has[1])
        .number("", "GPUs measured", Style::Percent, |row| row.sums.gpu_measured_part().map(part))
        .shown_if(has_gpus)
        .number("", "GPU peak", Style::Percent, move |row| hundredths(row.sums.gpu_peak()))
        .shown_if(has_gpus)
        .number("", "Energy measured", Style::Percent, |row| row.sums.energy_measured_part().map(part))
        .shown_if(energy_differs)
        .number("", "kWh", Style::Amount, |row| Some(row.sums.joules()? / JOULES_IN_KWH))
        .shown_if(has_energy);
    with_cluster(table, keys, is_mixed, |row| &row.cluster).build()
}

/// A percentage that never shows a little as nothing, or nearly all as all.
fn part(fraction: f64) -> String {
    match fraction {
        0.0 | 1.0 => percent(fraction),
        ..0.001 => "under 0.1%".into(),
        _ => percent(fraction.min(0.999)),
    }
}

/// How much was measured, and how far the figures can be trusted. Empty without runs.
pub fn summary(total: &EfficiencySums) -> String {
    let mut sentences = vec![match total.measured_part() {
        None => return String::new(),
        Some(_) if total.measured_runs() + total.implausible_runs() == 0 => format!("No run was measured. {WHY_NONE}"),
        Some(0.0) => "No run's CPU time was measured.".into(),
        Some(1.0) => "Every run's CPU time was measured.".into(),
        Some(measured) => format!(
            "The runs that were measured held {} of the CPU-hours, and the other figures are of those runs alone.",
            part(measured)
        ),
    }];
    let of_memory = total.memory_measured_part().filter(|&measured| Some(measured) != total.measured_part());
    sentences.extend(of_memory.map(|measured| format!("Memory was measured for {} of the CPU-hours.", part(measured))));
    let hours = |seconds: f64| amount(Seconds(seconds).hours());
    let is_notable = |seconds: &f64| *seconds > 0.0 && *seconds >= 0.01 * total.measured_cpu_seconds();
    sentences.extend(total.unavoidable_cpu_seconds().filter(is_notable).map(|seconds| {
        format!(
            "Of the unused CPU-hours, {} do not count as idle: their jobs could not have left a whole CPU, core or \
             node free.",
            hours(seconds)
        )
    }));
    if let Some(doubtful) = total.doubtful_cpu_seconds().filter(|&seconds| seconds > 0.0) {
        let share = doubtful / total.idle_cpu_seconds().unwrap_or(doubtful);
        sentences.extend((share >= 0.01).then(|| {
            format!(
                "Of the idle CPU-hours, {} ({}) may not have been idle: Slurm can miss work in a job that is killed, or \
                 that uses other nodes without srun.",
                hours(doubtful),
                percent(share)
            )
        }));
    }
    if total.implausible_runs() > 0 {
        let runs = counted(total.implausible_runs(), "run");
        sentences.push(format!(
            "For {runs}, Slurm has a figure over {MOST_PLAUSIBLE} times the allocation, which is left out."
        ));
    }
    sentences.extend(total.gpu_peak().and(total.gpu_measured_part()).map(|measured| {
        format!(
            "The GPU peak is each run's busiest sample, so the mean utilisation is lower; it covers {} of the GPU-hours.",
            part(measured)
        )
    }));
    sentences.extend(total.joules().and(total.energy_measured_part()).map(|measured| {
        format!(
            "Energy is that of whole nodes, so jobs that shared one each count it; it covers {} of the CPU-hours.",
            part(measured)
        )
    }));
    sentences.join(" ")
}

const WHY_NONE: &str = "Slurm measures a step when it ends, and only if slurm.conf has a JobAcctGatherType. The steps \
                        must then reach the store before Slurm purges them: --no-steps and sacct's -X leave them out.";
