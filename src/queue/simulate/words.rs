//! A simulation as tables and sentences.

use super::difference::{Difference, Effect};
use super::groups::{GroupBy, JobGroup, ReplayError, SimulatedWaits};
use super::{Outcome, Played, Simulation, budget_words};
use crate::budgets::words::day;
use crate::engine::queue::jobs::Job;
use crate::model::Text;
use crate::model::units::{Hours, Seconds};
use crate::output::number::{self, counted};
use crate::output::prose::{self, duration, first_few};
use crate::output::table::{Cell, Style, Table};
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
    signed_hours(Seconds(difference.seconds())) + &range.unwrap_or_default()
}

fn heading(key: GroupBy) -> String {
    match key {
        GroupBy::Size => "CPUs".into(),
        GroupBy::Usage(Key::Qos) => "QOS".into(),
        _ => key.name()[..1].to_uppercase() + &key.name()[1..],
    }
}

/// One group under one policy.
struct GroupRow<'a> {
    names: Vec<Text>,
    runs: usize,
    change: &'a str,
    /// What happened, the replay with no change, and the one with the change. Each has the cluster's utilisation.
    outcomes: Vec<(SimulatedWaits, f64)>,
    difference: Option<Difference>,
    effect: Effect,
}

/// A row for each group under each change.
pub fn table<'a>(simulation: &'a Simulation) -> Table<'a> {
    let (by, is_changed) = (&simulation.by, !simulation.changed.is_empty());
    let (error, mut rows) = (simulation.error().map(|error| error.mean), Vec::new());
    for (place, JobGroup { names, jobs }) in simulation.groups.iter().enumerate() {
        for variant in simulation.variants() {
            let outcomes = [&simulation.actual, &simulation.baseline.outcome, &variant.outcome];
            let waits = simulation.waits(&outcomes, jobs).into_iter();
            rows.push(GroupRow {
                names: names.clone(),
                runs: jobs.len(),
                change: &variant.label,
                outcomes: waits.zip(outcomes.map(|outcome| outcome.utilisation)).collect(),
                difference: variant.difference(place),
                effect: simulation.effect(variant, place),
            });
        }
    }
    let mut table = Table::of(rows);
    for (place, &key) in by.iter().enumerate() {
        table = table.text(key.name(), &heading(key), move |row| row.names[place].clone());
    }
    table = table
        .text("change", "Change", |row| row.change)
        .shown_if(simulation.changed.len() > 1)
        .number("runs", "Runs", Style::Amount, |row| row.runs)
        .number("actual_wait_seconds", "Actual h", Style::SecondsAsHours, |row| row.outcomes[0].0.mean)
        .number("baseline_wait_seconds", "Replayed h", Style::SecondsAsHours, |row| {
            row.difference.map(|it| it.without).or(row.outcomes[1].0.mean)
        })
        .number("wait_seconds", "Changed h", Style::SecondsAsHours, |row| {
            row.difference.map(|it| it.with).or(row.outcomes[2].0.mean)
        })
        .shown_if(is_changed)
        .for_people("Difference (range)", |row| row.difference.map(difference_text))
        .shown_if(is_changed)
        .for_people("Would wait", |row| row.effect.name())
        .shown_if(is_changed)
        .data("difference_seconds", move |row| row.difference.map(|it| it.seconds()).or((!is_changed).then_some(0.0)))
        .data("difference_low_seconds", |row| row.difference.and_then(|it| it.range).map(|(low, _)| low))
        .data("difference_high_seconds", |row| row.difference.and_then(|it| it.range).map(|(_, high)| high));
    for (place, prefix) in ["actual_", "baseline_", ""].into_iter().enumerate() {
        table = table
            .data(&format!("{prefix}median_wait_seconds"), move |row| row.outcomes[place].0.median)
            .data(&format!("{prefix}p95_wait_seconds"), move |row| row.outcomes[place].0.p95)
            .data(&format!("{prefix}starved_runs"), move |row| row.outcomes[place].0.starved)
            .data(&format!("{prefix}unstarted_runs"), move |row| row.outcomes[place].0.unstarted)
            .data(&format!("{prefix}cluster_utilisation"), move |row| row.outcomes[place].1);
    }
    let table = table
        .data("baseline_error", move |_| error)
        .data("verdict", move |row| is_changed.then(|| row.effect.name()))
        .build();
    if by.contains(&GroupBy::Usage(Key::Cluster)) { table } else { table.of_cluster(&simulation.data.cluster.name) }
}

/// A row for each run under each change.
pub fn jobs_table<'a>(simulation: &'a Simulation) -> Table<'a> {
    let cluster = &simulation.data.cluster;
    let start = |outcome: &Outcome, job: &Job| outcome.starts[job.index].map(|start| Cell::time(start, cluster.zone));
    let jobs = simulation.counted.iter().map(|&index| &simulation.jobs[index]);
    Table::of(jobs.flat_map(|job| simulation.variants().iter().map(move |variant| (job, variant))))
        .data("job_id", |(job, _)| job.id)
        .text("job_label", "Job", |(job, _)| job.label())
        .text("user", "User", |(job, _)| job.ask.user.as_str())
        .text("account", "Account", |(job, _)| job.ask.account.as_str())
        .text("partition", "Partition", |(job, _)| job.ask.partitions.as_str())
        .text("change", "Change", |(_, variant)| variant.label.as_str())
        .shown_if(simulation.changed.len() > 1)
        .text("submit", "Submitted", |(job, _)| Cell::time(job.submit, cluster.zone))
        .text("actual_start", "Started", move |(job, _)| start(&simulation.actual, job))
        .text("baseline_start", "Replayed", move |(job, _)| start(&simulation.baseline.outcome, job))
        .text("start", "Changed", move |(job, variant)| start(&variant.outcome, job))
        .shown_if(!simulation.changed.is_empty())
        .data("actual_wait_seconds", |(job, _)| simulation.actual.wait(job.index))
        .data("baseline_wait_seconds", |(job, _)| simulation.baseline.outcome.wait(job.index))
        .data("wait_seconds", |(job, variant)| variant.outcome.wait(job.index))
        .build()
        .of_cluster(&cluster.name)
}

/// For all jobs together: what happened, the replay with no change, and each replay with one.
pub fn overall<'a>(simulation: &'a Simulation) -> Table<'a> {
    let changed = simulation
        .changed
        .iter()
        .map(|played| (if simulation.changed.len() > 1 { played.label.as_str() } else { "Changed" }, &played.outcome));
    let all = [("Actual", &simulation.actual), ("Replayed", &simulation.baseline.outcome)].into_iter().chain(changed);
    let (labels, outcomes): (Vec<&str>, Vec<&Outcome>) = all.unzip();
    let rows = labels.into_iter().zip(simulation.waits(&outcomes, &simulation.counted)).zip(outcomes);
    Table::of(rows.map(|((label, waits), outcome)| (label, waits, outcome.utilisation)))
        .text("outcome", "All jobs", |(label, ..)| *label)
        .number("mean", "Mean h", Style::SecondsAsHours, |(_, waits, _)| waits.mean)
        .number("median", "Median h", Style::SecondsAsHours, |(_, waits, _)| waits.median)
        .number("p95", "95th percentile h", Style::SecondsAsHours, |(_, waits, _)| waits.p95)
        .number("starved", "Starved", Style::Amount, |(_, waits, _)| waits.starved)
        .number("utilisation", "CPUs in use", Style::Percent, |(.., utilisation)| 100.0 * utilisation)
        .build()
}

pub fn starving(simulation: &Simulation) -> String {
    format!(
        "A job starves if it waits more than {}, which is PriorityMaxAge.",
        prose::duration(simulation.longest_age.into())
    )
}

/// `astro`, `astro in gpu`, `jobs of 2-4 CPUs`
fn group_name(by: &[GroupBy], names: &[Text]) -> String {
    let name = |(&key, name): (&GroupBy, &Text)| match key {
        GroupBy::Size => format!("jobs of {name} CPUs"),
        _ if name.is_empty() => format!("jobs of no {}", key.name()),
        _ => name.to_string(),
    };
    by.iter().zip(names).map(name).collect::<Vec<_>>().join(" in ")
}

/// Who pays for one change and who gains, among those for whom that is clear, and what it does to the cluster.
pub fn verdict(simulation: &Simulation, changed: &Played) -> String {
    let (mut longer, mut shorter, mut shut_out) = (Vec::new(), Vec::new(), Vec::new());
    for (place, group) in simulation.groups.iter().enumerate() {
        let (name, difference) = (group_name(&simulation.by, &group.names), changed.difference(place));
        match simulation.effect(changed, place) {
            Effect::Longer => longer.extend(difference.map(|difference| (name, difference))),
            Effect::Shorter => shorter.extend(difference.map(|difference| (name, difference))),
            Effect::ShutOut => shut_out.push(name),
            Effect::Unclear => {}
        }
    }
    let mut clauses = Vec::new();
    if !shut_out.is_empty() {
        let jobs = counted(simulation.shut_out(changed, &simulation.counted), "job");
        clauses.push(format!("{jobs} of {} {}", first_few(shut_out), never_start(simulation, changed)));
    }
    for (mut groups, word) in [(longer, "longer"), (shorter, "shorter")] {
        groups.sort_by(|a, b| b.1.seconds().abs().total_cmp(&a.1.seconds().abs()));
        let name = |(name, it): (String, Difference)| {
            format!("{name} ({} hours in place of {})", hours(Seconds(it.with)), hours(Seconds(it.without)))
        };
        clauses.extend(
            (!groups.is_empty())
                .then(|| format!("waits would be {word} for {}", first_few(groups.into_iter().map(name).collect()))),
        );
    }
    let effect = if clauses.is_empty() { "no one's mean wait clearly changes".into() } else { clauses.join("; ") };
    format!("With {}, {effect}. {}", prose::listed(&changed.proposal), busy(simulation, changed))
}

fn never_start(simulation: &Simulation, played: &Played) -> String {
    match played.horizon.filter(|_| played.impossible == 0) {
        Some(last) => format!("would not have started by {}", day(last, simulation.data.cluster.zone)),
        None => "would never start".into(),
    }
}

fn busy(simulation: &Simulation, changed: &Played) -> String {
    let [without, with] = [&simulation.baseline.outcome, &changed.outcome];
    let [before, after] = [without, with].map(|outcome| format!("{:.0}%", 100.0 * outcome.utilisation));
    let part = if before == after { format!("stay at {after}") } else { format!("be {after} in place of {before}") };
    let hours = changed.gain.map(|Seconds(gain)| {
        let word = if gain > 0.0 { "more" } else { "fewer" };
        format!(", and jobs would get {} {word} CPU-hours in the window", number::amount(Seconds(gain.abs()).hours()))
    });
    format!("The CPUs in use would {part}{}.", hours.unwrap_or_default())
}

/// Whether the replay with no change is too far from what happened to rely on.
pub fn is_poor(simulation: &Simulation) -> bool {
    simulation.error().is_some_and(|error| error.mean > POOR)
}

pub fn trust(simulation: &Simulation) -> String {
    let Some(ReplayError { mean, in_seconds, worst }) = simulation.error() else {
        return "Jobs hardly waited, in reality or replayed with no change.".into();
    };
    let worst = worst.filter(|(_, part)| *part > mean + 0.005);
    let is_far_off = mean > POOR || worst.as_ref().is_some_and(|(_, part)| *part > 2.0 * POOR);
    let worst = worst.map(|(names, part)| {
        format!(", and {} at worst ({})", number::percent(part), group_name(&simulation.by, &names))
    });
    format!(
        "{} with no change, these mean waits are {} off what happened on average{}.{}",
        if mean > POOR { "Do not rely on these figures: replayed" } else { "Replayed" },
        in_seconds.map_or_else(|| number::percent(mean), duration),
        worst.unwrap_or_default(),
        if is_far_off { " `sfair simulate --diagnose` looks for the cause." } else { "" }
    )
}

pub fn range_method(simulation: &Simulation) -> Option<String> {
    let repeats = simulation.changed.first()?.replays - 1;
    (repeats > 0).then(|| {
        format!(
            "A range includes the group's own error, and the spread of {} with slightly other submit and run times.",
            counted(repeats, "more replay")
        )
    })
}

/// A sentence for each policy under which some jobs can never run, or are preempted.
pub fn casualties(simulation: &Simulation) -> Vec<String> {
    let mut sentences = Vec::new();
    for played in [&simulation.baseline].into_iter().chain(&simulation.changed) {
        let with = if played.label.is_empty() { "no change" } else { &played.label };
        let is_never = |index: &&usize| played.outcome.wait(**index).is_none();
        let never: Vec<&usize> = simulation.counted.iter().filter(is_never).collect();
        if !never.is_empty() {
            let labels: Vec<_> = never.iter().take(MOST_LISTED).map(|&&index| simulation.jobs[index].label()).collect();
            let more = if never.len() > MOST_LISTED { " and more; --by job has them all" } else { "" };
            let why =
                if never.len() == played.impossible { "can never run".into() } else { never_start(simulation, played) };
            sentences.push(format!(
                "With {with}, {} {why}, and no mean counts them: {}{more}.",
                counted(never.len(), "job"),
                labels.join(", ")
            ));
        }
        if played.late > simulation.baseline.late + simulation.counted.len() / 100 {
            sentences.push(format!(
                "With {with}, {} would start after the stored data ends. No later job competes with them, so their \
                 waits are too short if anything.",
                counted(played.late, "job")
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
    Table::of(&simulation.gaps)
        .number("jobs", "Jobs", Style::Percent, |gap| 100.0 * gap.jobs as f64 / simulation.counted.len() as f64)
        .text("what", "Not modelled", |gap| gap.what.as_str())
        .build()
}

/// All that follows the table. That may be the one of the budgets already.
pub fn commentary(simulation: &Simulation, has_budgets: bool) -> String {
    let trust = [Some(trust(simulation)), range_method(simulation), Some(starving(simulation)), Some(CAVEAT.into())];
    let mut parts = Vec::new();
    if let Some((budgets, more)) = budget_words::excerpt(simulation).filter(|_| !has_budgets) {
        parts.extend([prose::grid(budgets)].into_iter().chain(more));
    }
    parts.extend([
        prose::grid(overall(simulation)),
        prose::wrap(&Vec::from_iter(trust.into_iter().flatten()).join(" ")),
    ]);
    parts.extend(casualties(simulation).iter().map(|sentence| prose::wrap(sentence)));
    parts.extend((!simulation.gaps.is_empty()).then(|| prose::grid(gaps(simulation))));
    parts.join("\n\n")
}
