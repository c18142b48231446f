//! The page on a period: usage by faculty and by partition, users, job sizes, waits and efficiency, against the period before.

mod tables;

use std::cmp::Reverse;

use chrono_tz::Tz;

use super::datasets::Datasets;
use super::page::{Block, Link, Section};
use super::usage::{self, Stack};
use super::{PERIOD, during, known_time};
use crate::model::time::{HOUR, MINUTE, Time, Window};
use crate::model::units::Seconds;
use crate::output::chart::{self, Axis, GREY, NameRows, PALETTE, Series, SeriesShape};
use crate::output::number::{amount, counted, grouped, percent};
use crate::output::prose::{duration, listed, period_name};
use crate::report::Report;
use crate::report::origin::Origin;
use crate::report::review::{Review, ReviewRow, Totals, has_hole};
use crate::usage::efficiency::EfficiencySums;
use crate::usage::efficiency::words::summary;

/// Indexes in `Held`.
const CPUS: usize = 0;
const GPUS: usize = 1;
const NAMES: [&str; 2] = ["CPU", "GPU"];

pub fn sections(report: &Report, datasets: &mut Datasets) -> Vec<Section> {
    let review = &report.review;
    if review.window.seconds() == 0 && !report.has_period {
        return Vec::new();
    }
    let mut sections = vec![headline(report).with([datasets.keep("period", tables::summary(report))])];
    if review.whole.runs == 0 {
        return sections;
    }
    sections.extend(by_account(report));
    let answer = "Each account with those below it, the heaviest first";
    sections
        .push(Section::new("Who used it?", answer).with(datasets.show("period_accounts", tables::accounts(report))));
    for tres in [CPUS, GPUS] {
        sections.extend(partition_chart(report, tres));
    }
    sections.push(partitions(report, datasets));
    sections.extend(
        [active_users(report), Some(sizes(review, datasets)), waits(report), Some(efficiency(report))]
            .into_iter()
            .flatten(),
    );
    let answer = format!("The whole cluster, {0} by {0}", period_name(review.grain));
    sections.push(
        Section::new("How did it go?", answer).with(datasets.show("period_over_time", tables::over_time(report))),
    );
    sections
}

/// The headline for the front page, with the way to the rest.
pub fn in_brief(report: &Report) -> Section {
    let link = Link::new("Usage by account and partition, users, job sizes, waits and efficiency", PERIOD);
    headline(report).with([Block::Links(vec![link])])
}

fn zone(report: &Report) -> Tz {
    report.snapshot.cluster.zone
}

fn headline(report: &Report) -> Section {
    let (review, cluster) = (&report.review, report.snapshot.cluster);
    let mut figures = Vec::new();
    let mut add = |label: String, shown: fn(f64) -> String, value: &dyn Fn(&Totals, Window) -> Option<f64>| {
        let Some(now) = value(&review.whole, review.window) else { return };
        let before = review.before.as_ref().and_then(|before| value(before, review.window_before));
        figures.push((label, shown(now), before.map(|before| format!("{} before", shown(before))).unwrap_or_default()));
    };
    let has_gpus = review.before.iter().chain([&review.whole]).any(|totals| totals.seconds[GPUS] > 0.0);
    for tres in [CPUS, GPUS] {
        add(format!("{}-hours", NAMES[tres]), |seconds| amount(Seconds(seconds).hours()), &|totals, _| {
            (tres == CPUS || has_gpus).then_some(totals.seconds[tres])
        });
        add(format!("{}s in use", NAMES[tres]), percent, &|totals, window| {
            review.utilisation(cluster, None, tres, totals.seconds, window)
        });
    }
    add("Runs".into(), amount, &|totals, _| Some(totals.runs as f64));
    add("Active users".into(), amount, &|totals, _| Some(totals.users as f64));
    add("Median wait".into(), |seconds| duration(Seconds(seconds)), &|totals, _| {
        Some(totals.waits.as_ref()?.median as f64)
    });
    add("CPU efficiency".into(), percent, &|totals, _| totals.used.cpu_efficiency());
    if let Some(known) = &report.known_of_review {
        let figure = |tres: usize| {
            let part = percent(known.utilisation(cluster, None, tres)?);
            Some((format!("{}s in use", NAMES[tres]), part, format!("only {}", known_time(known, cluster.zone))))
        };
        figures.extend([CPUS, GPUS].into_iter().filter_map(figure));
    }

    let used = review.whole.seconds[CPUS];
    let change = match review.before.as_ref().and_then(|before| tables::change(used, before.seconds[CPUS])) {
        Some(change) if change.abs() < 0.0005 => ", as in the period before".into(),
        Some(change) => {
            format!(
                ", {} {} than in the period before",
                percent(change.abs()),
                if change > 0.0 { "more" } else { "less" }
            )
        }
        None => String::new(),
    };
    let answer = format!("{} CPU-hours {}{change}", amount(Seconds(used).hours()), during(review.window, cluster.zone));
    Section::new("How much was the cluster used?", answer).with([Block::Figures(figures)]).with(caveats(report))
}

fn caveats(report: &Report) -> Vec<Block> {
    let (review, cluster) = (&report.review, report.snapshot.cluster);
    let (start, before) = (review.history.start.spoken(cluster.zone), during(review.window_before, cluster.zone));
    let mut caveats = vec![Block::Aside(match review.before {
        Some(_) => format!("This is compared with the usage {before}."),
        None if has_hole(cluster, Window::new(review.window_before.from, review.window.to)) => {
            "This is not compared with the period before, since jobs are missing from the store.".into()
        }
        None => format!("There is no period before to compare with, since stored history starts on {start}."),
    })];
    let measured = review.whole.used.measured_part().filter(|&part| part < 0.9995 && part > 0.0);
    caveats.extend(measured.map(|part| {
        Block::note(format!("efficiency is that of the measured runs, which held {} of the CPU-hours", percent(part)))
    }));
    caveats.extend(review.why_unknown(cluster, review.window).map(Block::note));
    caveats
}

/// A chart of CPU time and, if any GPU was held, one of GPU time.
fn by_account(report: &Report) -> Vec<Section> {
    let review = &report.review;
    let (mut sections, mut accounts) = (Vec::new(), Vec::from_iter(&review.accounts));
    accounts.sort_by_cached_key(|part| Reverse(part.own.values().map(|held| held[CPUS]).sum::<f64>() as u64));
    for tres in [CPUS, GPUS].into_iter().filter(|&tres| review.whole.seconds[tres] > 0.0) {
        let stack = |part: &ReviewRow| {
            let seconds: Vec<_> =
                part.own.iter().map(|(&index, held)| (review.stretches[index].from, held[tres])).collect();
            let own = Stack { name: tables::name(part).into(), seconds };
            if own.total() < part.totals.seconds[tres] - 1.0 {
                Stack { name: format!("{} itself", own.name), ..own }
            } else {
                own
            }
        };
        let stacks: Vec<Stack> = accounts.iter().copied().map(stack).collect();
        let Some(most) = stacks.iter().max_by(|a, b| a.total().total_cmp(&b.total())) else { continue };
        let (used, name) = (review.whole.seconds[tres], NAMES[tres]);
        let answer = format!(
            "{} had {} of {} {name}-hours",
            most.name,
            percent(most.total() / used),
            amount(Seconds(used).hours())
        );
        let chart = usage::stacked(report.snapshot.cluster, review.window, review.grain, tres, stacks);
        sections.push(Section::new(["Who used the CPUs?", "Who used the GPUs?"][tres], answer).half().with([chart]));
    }
    sections
}

/// Left out where no partition's size is known.
fn partition_chart(report: &Report, tres: usize) -> Option<Section> {
    let (review, cluster) = (&report.review, report.snapshot.cluster);
    let (mut series, mut wholes) = (Vec::new(), Vec::new());
    let mut partitions: Vec<(usize, &ReviewRow)> = review.partitions.iter().enumerate().collect();
    partitions.sort_by(|a, b| b.1.totals.seconds[tres].total_cmp(&a.1.totals.seconds[tres]));
    let mut ranks = Vec::new();
    for (rank, part) in partitions {
        let busy = |held, window| review.utilisation(cluster, Some(&part.name), tres, held, window);
        let points = review.stretches.iter().enumerate().filter_map(|(index, &stretch)| {
            Some((stretch.from, 100.0 * busy(part.own.get(&index).copied().unwrap_or_default(), stretch)?))
        });
        let line = Series::new(tables::name(part), GREY, SeriesShape::OnRequest, points);
        if !line.points.is_empty() {
            ranks.push(rank);
            let whole = match &report.known_of_review {
                Some(known) => known.utilisation(cluster, Some(&part.name), tres),
                None => busy(part.totals.seconds, review.window),
            };
            wholes.extend(whole.map(|whole| format!("{} in {}", percent(whole), part.name)));
            series.push(line);
        }
    }
    if series.is_empty() {
        return None;
    }
    ranks.truncate(PALETTE.len());
    for (line, colour) in series.iter_mut().zip(chart::colours(&ranks)) {
        (line.colour, line.shape) = (colour, SeriesShape::Line);
    }
    wholes.truncate(3);
    let answer = match &report.known_of_review {
        _ if wholes.is_empty() => "It is known for only a part of the period".into(),
        Some(known) => format!("{}, {}", listed(&wholes), known_time(known, cluster.zone)),
        None => listed(&wholes),
    };
    let title = format!("Percent of the partition's {}s", NAMES[tres]);
    let chart = chart::by_period(review.grain, review.window, cluster.zone, Axis::percent(&title), &series);
    let question = ["How busy were the partitions' CPUs?", "How busy were the partitions' GPUs?"][tres];
    Some(Section::new(question, answer).half().with([chart.into()]))
}

fn partitions(report: &Report, datasets: &mut Datasets) -> Section {
    let (review, cluster) = (&report.review, report.snapshot.cluster);
    let is_unknown = |part: &ReviewRow| {
        let in_part =
            report.known_of_review.as_ref().and_then(|known| known.utilisation(cluster, Some(&part.name), CPUS));
        in_part.or(review.utilisation(cluster, Some(&part.name), CPUS, part.totals.seconds, review.window)).is_none()
    };
    let note = review.partitions.iter().any(is_unknown).then(|| {
        let source = if report.origin == Origin::Slurm { "no slurm.conf" } else { "nothing" };
        Block::note(format!(
            "a partition's utilisation is left out where {source} in the store gives its size for that time"
        ))
    });
    let used = review.partitions.iter().filter(|part| part.totals.runs > 0).count();
    Section::new("Where did jobs run?", format!("In {}", counted(used, "partition")))
        .with(datasets.show("period_partitions", tables::partitions(report)))
        .with(note)
}

/// One value for each stretch that has one.
fn over_stretches(review: &Review, value: impl Fn(&Totals) -> Option<f64>) -> Vec<(Time, f64)> {
    let pairs = review.stretches.iter().zip(&review.by_stretch);
    pairs.filter_map(|(stretch, totals)| Some((stretch.from, value(totals)?))).collect()
}

/// Left out where the runs name no users.
fn active_users(report: &Report) -> Option<Section> {
    let review = &report.review;
    let most = review.by_stretch.iter().map(|totals| totals.users).max().filter(|&most| most > 0)?;
    let grain = period_name(review.grain);
    let answer =
        format!("{}, and at most {} in one {grain}", counted(review.whole.users, "user"), grouped(most as f64, 0));
    let series =
        [Series::new("", PALETTE[0], SeriesShape::Bar, over_stretches(review, |totals| Some(totals.users as f64)))];
    let axis = Axis { title: &format!("Users with a running job, by {grain}"), at_least: 3.0 };
    let chart = chart::by_period(review.grain, review.window, zone(report), axis, &series);
    Some(Section::new("How many people ran jobs?", answer).half().with([chart.into()]))
}

fn sizes(review: &Review, datasets: &mut Datasets) -> Section {
    let classes = tables::size_classes(review);
    let names: Vec<String> = classes.iter().map(|(name, _)| name.clone()).collect();
    let of_runs = |totals: &Totals| totals.runs as f64 / review.whole.runs as f64;
    let of_time = |totals: &Totals| totals.seconds[CPUS] / review.whole.seconds[CPUS];
    let bars = |label, colour, part: &dyn Fn(&Totals) -> f64| {
        Series::new(label, colour, SeriesShape::Bar, classes.iter().map(|(_, totals)| 100.0 * part(totals)).enumerate())
    };
    let series = [bars("of the runs", GREY, &of_runs), bars("of the CPU-hours", PALETTE[0], &of_time)];
    let heaviest = classes.iter().max_by(|a, b| a.1.seconds[CPUS].total_cmp(&b.1.seconds[CPUS]));
    let answer = heaviest.filter(|(_, totals)| totals.seconds[CPUS] > 0.0).map_or(
        "No run held a CPU".into(),
        |(name, totals)| {
            format!(
                "Jobs of {name} were {} of the runs, and took {} of the CPU-hours",
                percent(of_runs(totals)),
                percent(of_time(totals))
            )
        },
    );
    let chart = chart::by_name(NameRows::all(&names), Axis::of("Percent"), &series);
    let links = datasets.keep("period_sizes", tables::sizes(review));
    Section::new("How large were the jobs?", answer).half().with([chart.into(), links])
}

fn waits(report: &Report) -> Option<Section> {
    let review = &report.review;
    let whole = review.whole.waits.as_ref()?;
    let longest = review.by_stretch.iter().filter_map(|totals| Some(totals.waits.as_ref()?.ninetieth)).max();
    let (unit, title) = if longest > Some(3 * HOUR) { (HOUR, "Hours waited") } else { (MINUTE, "Minutes waited") };
    let median = over_stretches(review, |totals| Some(totals.waits.as_ref()?.median as f64 / unit as f64));
    let ninetieth = over_stretches(review, |totals| Some(totals.waits.as_ref()?.ninetieth as f64 / unit as f64));
    let series = [
        Series::new("half start within", PALETTE[0], SeriesShape::Line, median),
        Series::new("nine in ten start within", PALETTE[1], SeriesShape::Line, ninetieth),
    ];
    let chart = chart::by_period(review.grain, review.window, zone(report), Axis { title, at_least: 3.0 }, &series);
    let within =
        |seconds: i64| if seconds == 0 { "at once".into() } else { format!("within {}", duration(seconds.into())) };
    let answer = format!("Half started {}, and nine in ten {}", within(whole.median), within(whole.ninetieth));
    Some(Section::new("How long did jobs wait?", answer).half().with([chart.into(), Block::Aside(usage::WAIT.into())]))
}

fn efficiency(report: &Report) -> Section {
    let (review, used) = (&report.review, &report.review.whole.used);
    let parts =
        [(used.cpu_efficiency(), "of the CPU time"), (used.memory_efficiency(), "of the memory at their peaks")];
    let parts: Vec<String> =
        parts.into_iter().filter_map(|(part, what)| Some(format!("{} {what}", percent(part?)))).collect();
    let question = "Did jobs use what they held?";
    if parts.is_empty() {
        let why = Block::Aside("No run was measured. The command sfair efficiency says what that takes.".into());
        return Section::new(question, "That is unknown").half().with([why]);
    }
    let caveat = Block::Aside(summary(used));
    let line = |label, colour, part: fn(&EfficiencySums) -> Option<f64>| {
        Series::new(
            label,
            colour,
            SeriesShape::Line,
            over_stretches(review, |totals| Some(100.0 * part(&totals.used)?)),
        )
    };
    let series = [
        line("CPU time", PALETTE[0], EfficiencySums::cpu_efficiency),
        line("peak memory", PALETTE[1], EfficiencySums::memory_efficiency),
    ];
    let chart =
        chart::by_period(review.grain, review.window, zone(report), Axis::percent("Percent of what was held"), &series);
    Section::new(question, format!("The runs that were measured used {}", listed(&parts)))
        .half()
        .with([chart.into(), caveat])
}
