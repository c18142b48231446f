//! A simulation as tables and sentences.

use super::groups::{Difference, GroupBy, JobGroup, SimulatedWaits};
use super::{Outcome, Played, Simulation};
use crate::model::time::Time;
use crate::model::units::{Hours, Seconds};
use crate::output::number::{self, counted};
use crate::output::prose;
use crate::output::table::{Cell, Column, Style, Table};
use crate::usage::Key;

/// Above this error, the replay says little about the cluster.
const POOR: f64 = 0.25;
const MOST_LISTED: usize = 8;
pub const CAVEAT: &str =
    "This replays the jobs that were submitted. Under another policy, people might have sent others.";

pub fn caption(simulation: &Simulation) -> String {
    let (cluster, window) = (&simulation.data.cluster, simulation.window);
    let [from, to] = [window.from, window.to].map(|time| time.spoken(cluster.zone));
    format!("The jobs submitted to {} from {from} to {to}", cluster.name)
}

fn hours(seconds: Seconds) -> String {
    let Hours(hours) = seconds.hours();
    number::grouped(hours, usize::from(hours.abs() < 99.95))
}

fn signed_hours(seconds: Seconds) -> String {
    let text = hours(seconds);
    if text.starts_with('-') || text == "0.0" { text } else { format!("+{text}") }
}

/// `+8.2 (+6.9 to +9.8)`, in hours.
fn difference_text(difference: Difference) -> String {
    let range = difference
        .range
        .map(|(low, high)| format!(" ({} to {})", signed_hours(Seconds(low)), signed_hours(Seconds(high))));
    signed_hours(Seconds(difference.seconds)) + &range.unwrap_or_default()
}

fn heading(key: GroupBy) -> String {
    match key {
        GroupBy::Size => "CPUs".into(),
        GroupBy::Usage(Key::Qos) => "QOS".into(),
        _ => key.name()[..1].to_uppercase() + &key.name()[1..],
    }
}

/// A row for each group under each change.
pub fn table<'a>(simulation: &'a Simulation, by: &[GroupBy]) -> Table<'a> {
    let (is_changed, is_sweep) = (!simulation.changed.is_empty(), simulation.changed.len() > 1);
    let mut columns: Vec<Column> = by.iter().map(|&key| Column::text(key.name(), &heading(key))).collect();
    columns.extend([
        Column::text("change", "Change").shown_if(is_sweep),
        Column::new("runs", "Runs", Style::Amount),
        Column::new("actual_wait_seconds", "Actual h", Style::SecondsAsHours),
        Column::new("baseline_wait_seconds", "Replayed h", Style::SecondsAsHours),
        Column::new("wait_seconds", "Changed h", Style::SecondsAsHours).shown_if(is_changed),
        Column::for_people("Difference (range)").shown_if(is_changed),
    ]);
    columns.extend(["difference_seconds", "difference_low_seconds", "difference_high_seconds"].map(Column::data));
    for prefix in ["actual_", "baseline_", ""] {
        let names =
            ["median_wait_seconds", "p95_wait_seconds", "starved_runs", "unstarted_runs", "cluster_utilisation"];
        columns.extend(names.map(|name| Column::data(&format!("{prefix}{name}"))));
    }
    columns.push(Column::data("baseline_error"));
    let (error, mut rows) = (simulation.error(), Vec::new());
    for JobGroup { names, jobs } in simulation.groups(by) {
        for variant in simulation.variants() {
            let outcomes = [&simulation.actual, &simulation.baseline.outcomes[0], &variant.outcomes[0]];
            let (waits, difference) =
                (outcomes.map(|outcome| simulation.waits(outcome, &jobs)), simulation.difference(variant, &jobs));
            let range = difference.and_then(|difference| difference.range);
            let mut cells: Vec<Cell> = names.iter().map(Cell::from).collect();
            cells.extend([variant.label.as_str().into(), (jobs.len() as i64).into()]);
            cells.extend(waits.map(|waits| waits.mean.into()));
            cells.push(difference.map(difference_text).into());
            cells.extend([difference.map(|it| it.seconds), range.map(|it| it.0), range.map(|it| it.1)].map(Cell::from));
            for (waits, outcome) in waits.iter().zip(outcomes) {
                cells.extend([
                    waits.median.into(),
                    waits.p95.into(),
                    (waits.starved as i64).into(),
                    (waits.unstarted as i64).into(),
                    outcome.utilisation.into(),
                ]);
            }
            cells.push(error.into());
            rows.push(cells);
        }
    }
    let table = Table::new(columns, rows);
    if by.contains(&GroupBy::Usage(Key::Cluster)) { table } else { table.of_cluster(&simulation.data.cluster.name) }
}

/// A row for each run under each change.
pub fn jobs_table<'a>(simulation: &'a Simulation) -> Table<'a> {
    let columns = vec![
        Column::data("job_id"),
        Column::text("job_label", "Job"),
        Column::text("user", "User"),
        Column::text("account", "Account"),
        Column::text("partition", "Partition"),
        Column::text("change", "Change").shown_if(simulation.changed.len() > 1),
        Column::text("submit", "Submitted"),
        Column::text("actual_start", "Started"),
        Column::text("baseline_start", "Replayed"),
        Column::text("start", "Changed").shown_if(!simulation.changed.is_empty()),
    ];
    let cluster = &simulation.data.cluster;
    let row = move |index: usize, variant: &Played| {
        let (job, time) =
            (&simulation.jobs[index], |time: Option<Time>| time.map(|time| Cell::time(time, cluster.zone)).into());
        let mut cells = vec![job.id.into(), (&job.label).into(), (&job.ask.user).into(), (&job.ask.account).into()];
        cells.extend([(&job.ask.partitions).into(), variant.label.as_str().into(), time(Some(job.submit))]);
        cells.extend(
            [&simulation.actual, &simulation.baseline.outcomes[0], &variant.outcomes[0]]
                .map(|outcome| time(outcome.starts[index])),
        );
        cells
    };
    let rows = simulation
        .counted
        .iter()
        .flat_map(move |&index| simulation.variants().iter().map(move |variant| row(index, variant)));
    Table::new(columns, rows).of_cluster(&cluster.name)
}

/// What happened, the replay with no change, and each replay with one.
pub fn outcomes<'a>(simulation: &'a Simulation) -> Vec<(&'a str, &'a Outcome)> {
    let changed = simulation.changed.iter().map(|played| (played.label.as_str(), &played.outcomes[0]));
    [("Actual", &simulation.actual), ("Replayed", &simulation.baseline.outcomes[0])]
        .into_iter()
        .chain(changed)
        .collect()
}

/// For all jobs together.
pub fn overall<'a>(simulation: &'a Simulation) -> Table<'a> {
    let columns = vec![
        Column::text("outcome", "All jobs"),
        Column::new("mean", "Mean h", Style::SecondsAsHours),
        Column::new("median", "Median h", Style::SecondsAsHours),
        Column::new("p95", "95th percentile h", Style::SecondsAsHours),
        Column::new("starved", "Starved", Style::Amount),
        Column::new("utilisation", "CPUs in use", Style::Percent),
    ];
    let row = |(label, outcome): (&str, &Outcome)| {
        let SimulatedWaits { mean, median, p95, starved, .. } = simulation.waits(outcome, &simulation.counted);
        vec![
            label.into(),
            mean.into(),
            median.into(),
            p95.into(),
            (starved as i64).into(),
            (100.0 * outcome.utilisation).into(),
        ]
    };
    Table::new(columns, outcomes(simulation).into_iter().map(row).collect::<Vec<_>>())
}

pub fn starving(simulation: &Simulation) -> String {
    format!(
        "A job starves if it waits more than {}, which is PriorityMaxAge.",
        prose::duration(simulation.longest_age.into())
    )
}

/// Who gains and who loses most by one change, among those for whom that is more than noise.
pub fn verdict(simulation: &Simulation, by: &[GroupBy], changed: &Played) -> String {
    let mut clear = Vec::new();
    for group in simulation.groups(by) {
        let difference = simulation.difference(changed, &group.jobs);
        let is_seen =
            |difference: &Difference| difference.is_clear() && hours(Seconds(difference.seconds.abs())) != "0.0";
        clear.extend(difference.filter(is_seen).map(|difference| (difference.seconds, group)));
    }
    clear.sort_by(|a, b| a.0.total_cmp(&b.0));
    let ends = [clear.first().filter(|gain| gain.0 < 0.0), clear.last().filter(|loss| loss.0 > 0.0)];
    let mut clauses = Vec::new();
    for (_, JobGroup { names, jobs }) in ends.into_iter().flatten() {
        let [with, without] = [changed, &simulation.baseline]
            .map(|played| hours(Seconds(simulation.waits(&played.outcomes[0], jobs).mean.unwrap_or(0.0))));
        let named = by
            .iter()
            .zip(names)
            .map(|(&key, name)| if key == GroupBy::Size { format!("jobs of {name} CPUs") } else { name.to_string() });
        let name = named.collect::<Vec<_>>().join(" in ");
        clauses.push(match clauses.is_empty() {
            true => format!("{name} would wait {with} hours on average instead of {without}"),
            false => format!("{name} {with} instead of {without}"),
        });
    }
    let effect = if clauses.is_empty() {
        "no one's mean wait changes by more than the noise".into()
    } else {
        clauses.join(", and ")
    };
    format!("With {}, {effect}.", changed.label)
}

pub fn trust(simulation: &Simulation) -> String {
    match simulation.error() {
        None => "Jobs hardly waited, in reality or replayed with no change.".into(),
        Some(error) if error > 1.0 => {
            "Do not rely on these figures: replayed with no change, jobs wait far longer than they did.".into()
        }
        Some(error) if error > POOR => format!(
            "Do not rely on these figures: replayed with no change, accounts' waits are {} off what happened.",
            number::percent(error)
        ),
        Some(error) => {
            format!("Replayed with no change, accounts' waits are within {} of what happened.", number::percent(error))
        }
    }
}

pub fn range_method(simulation: &Simulation) -> Option<String> {
    let repeats = simulation.changed.first()?.outcomes.len() - 1;
    (repeats > 0).then(|| {
        format!("A range comes from {} with slightly other submit and run times. If it includes 0, the difference may be noise.", counted(repeats, "more replay"))
    })
}

/// A sentence for each policy under which some jobs can never run, or are preempted.
pub fn casualties(simulation: &Simulation) -> Vec<String> {
    let mut sentences = Vec::new();
    for played in [&simulation.baseline].into_iter().chain(&simulation.changed) {
        let with = if played.label.is_empty() { "no change" } else { &played.label };
        let is_never = |index: &&usize| played.outcomes[0].starts[**index].is_none();
        let never: Vec<&usize> = simulation.counted.iter().filter(is_never).collect();
        if !never.is_empty() {
            let labels: Vec<&str> =
                never.iter().take(MOST_LISTED).map(|&&index| simulation.jobs[index].label.as_str()).collect();
            let more = if never.len() > MOST_LISTED { " and more; --by job has them all" } else { "" };
            let why = if never.len() == played.impossible.len() { "can never run" } else { "would never start" };
            sentences.push(format!(
                "With {with}, {} {why}, and no mean counts them: {}{more}.",
                counted(never.len(), "job"),
                labels.join(", ")
            ));
        }
        sentences.extend(
            (played.preemptions > 0)
                .then(|| format!("With {with}, the replay preempts {}.", counted(played.preemptions, "run"))),
        );
    }
    sentences
}

pub fn gaps<'a>(simulation: &'a Simulation) -> Table<'a> {
    let columns = vec![Column::new("jobs", "Jobs", Style::Percent), Column::text("what", "Not modelled")];
    let part = |jobs: usize| 100.0 * jobs as f64 / simulation.counted.len() as f64;
    Table::new(columns, simulation.gaps.iter().map(move |gap| vec![part(gap.jobs).into(), gap.what.as_str().into()]))
}

/// All that follows the table.
pub fn commentary(simulation: &Simulation) -> String {
    let trust = [Some(trust(simulation)), range_method(simulation), Some(starving(simulation)), Some(CAVEAT.into())];
    let mut parts =
        vec![prose::grid(overall(simulation)), prose::wrap(&trust.into_iter().flatten().collect::<Vec<_>>().join(" "))];
    parts.extend(casualties(simulation).iter().map(|sentence| prose::wrap(sentence)));
    parts.extend((!simulation.gaps.is_empty()).then(|| prose::grid(gaps(simulation))));
    parts.join("\n\n")
}
