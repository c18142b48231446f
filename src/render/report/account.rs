//! An account's own page. It is sent to the account's leader, so it names no other account.

use super::chart::{self, Axis, GREY, INK, PALETTE, Series, Shape};
use super::page::{Block, Grid, Section};
use super::{budgets, factor_text, since, usage};
use crate::analysis::budgets::Balance;
use crate::analysis::explain::Explanation;
use crate::analysis::explain::heaviest::Job;
use crate::analysis::report::Report;
use crate::analysis::report::trend::IN_FORCE;
use crate::model::error::Result;
use crate::model::spread::Spread;
use crate::model::tree::AssocIndex;
use crate::model::units::Seconds;
use crate::render::budgets::unit;
use crate::render::number::{amount, counted, percent};
use crate::render::prose::Voice;
use crate::render::table::{Cell, Column, Style};
use crate::render::{explain, me};

const MOST_USERS: usize = 10;

pub fn sections(report: &Report, assoc: AssocIndex) -> Result<Vec<Section>> {
    let explanation = report.explainer.explain(assoc)?;
    let balances = || report.statement.balances.iter().filter(|balance| balance.assoc == assoc);
    let mut sections = vec![headline(report, &explanation, balances())];
    for balance in balances() {
        sections.extend(budgets::burn_down(&report.statement, balance, Voice::Private)?);
    }
    sections.extend(super::ledger::section(&report.ledgers, report.name(assoc)));
    sections.extend(
        [
            factor(report, assoc)?,
            levels(&explanation)?,
            users(report, assoc)?,
            jobs(report, &explanation),
            limits(report, assoc),
        ]
        .into_iter()
        .flatten(),
    );
    Ok(sections)
}

fn headline<'a>(report: &Report, explanation: &Explanation, balances: impl Iterator<Item = &'a Balance>) -> Section {
    let (snapshot, factor) = (&report.snapshot, report.trend.now(IN_FORCE, explanation.assoc).map(factor_text));
    let mut figures: Vec<(String, String)> = Vec::new();
    figures
        .extend(balances.filter_map(|row| Some((format!("{} left", unit(&row.tres)), amount(row.available_hours?)))));
    figures
        .push((format!("CPU-hours {}", since(report)), amount(Seconds(report.cpu_seconds(explanation.assoc)).hours())));
    let reset = snapshot.settings.reset_period.map(|period| period.around(snapshot.at, snapshot.cluster.zone).to);
    figures.extend(
        reset.map(|reset| ("Next reset".into(), reset.local(snapshot.cluster.zone).format("%-d %B").to_string())),
    );
    let answer = factor.map_or("This account has no users, and so no fairshare".into(), |factor| {
        format!("Fairshare {factor}, where 1 is first in the queue and 0 last")
    });
    let paragraphs = explain::paragraphs(explanation, Voice::Private).into_iter().map(Block::Paragraph);
    let own = report.runaways.iter().filter(|run| run.account == report.name(explanation.assoc));
    let lost: Vec<i64> = own.map(|run| run.job_id).collect();
    let asides = [(!lost.is_empty()).then(|| me::runaways(&lost)), report.sheet_fault.map(|_| me::FAULTY_SHEET.into())];
    Section::new("Where do we stand?", answer)
        .with([Block::Figures(figures)])
        .with(paragraphs)
        .with(asides.into_iter().flatten().map(Block::Aside))
}

/// Left out on a flat tree, where the text says it all.
fn levels(explanation: &Explanation) -> Result<Option<Section>> {
    let named = explain::level_names(explanation, Voice::Private).into_iter().zip(&explanation.levels);
    let (names, parts): (Vec<String>, Vec<(f64, f64)>) =
        named.filter_map(|(name, level)| Some((name, (level.share?, level.usage)))).unzip();
    let excess = |index: &usize| if parts[*index].1 > 0.0 { parts[*index].1 / parts[*index].0 } else { 0.0 };
    let Some(worst) = (0..parts.len()).max_by(|a, b| excess(a).total_cmp(&excess(b))).filter(|_| parts.len() > 1)
    else {
        return Ok(None);
    };
    let answer = match parts[worst] {
        (share, usage) if usage > share => format!(
            "Most over its share is {}: {} of its level's usage on {}",
            names[worst],
            percent(usage),
            percent(share)
        ),
        _ => "None: each is within its share".into(),
    };
    Ok(Some(Section::new("Which level holds us back?", answer).half().with([usage::paired_bars(
        &names,
        &parts,
        "Percent of its level, from the top down",
    )?])))
}

fn jobs(report: &Report, explanation: &Explanation) -> Option<Section> {
    let jobs = Some(explanation.jobs).filter(|jobs| !jobs.is_empty())?;
    let columns = [
        Column::text("job", "Job"),
        Column::text("user", "User"),
        Column::text("start", "Started"),
        Column::new("cpus", "CPUs", Style::Amount),
        Column::new("gpus", "GPUs", Style::Amount),
        Column::new("seconds", "Hours run", Style::SecondsAsHours),
        Column::text("qos", "QOS"),
        Column::new("left", "Billing-hours still counted", Style::SecondsAsHours),
    ];
    let row = |job: &Job| {
        let label =
            if job.is_array { format!("array {} ({})", job.id, counted(job.runs, "run")) } else { job.id.to_string() };
        let (user, start) = (
            &report.snapshot.tree.association(job.assoc).user,
            Cell::time(job.first_start, report.snapshot.cluster.zone),
        );
        vec![
            label.into(),
            user.into(),
            start,
            job.cpus.into(),
            (job.gpus > 0).then_some(job.gpus).into(),
            job.seconds.into(),
            (&job.qos).into(),
            job.left.into(),
        ]
    };
    let part = jobs.iter().map(|job| job.left).sum::<f64>() / report.snapshot.raw_usage[explanation.assoc];
    let these = if jobs.len() == 1 { "One job makes".into() } else { format!("These {} make", jobs.len()) };
    let answer = format!("{these} up {} of the usage that counts", percent(part.min(1.0)));
    Some(Section::new("Which jobs weigh most?", answer).with([Block::Grid(Grid::new(
        &columns,
        &jobs.iter().map(row).collect::<Vec<_>>(),
        |_| None,
    ))]))
}

fn limits(report: &Report, assoc: AssocIndex) -> Option<Section> {
    let table = crate::render::limits::of_account(&report.limits.controller, assoc, true)?;
    let grid = Grid::new(&table.columns, &table.rows.collect::<Vec<_>>(), |_| None);
    Some(Section::new("What can stop a job?", counted(grid.rows.len(), "limit")).with([Block::Grid(grid)]))
}

fn factor(report: &Report, assoc: AssocIndex) -> Result<Option<Section>> {
    let Some(now) = report.trend.now(IN_FORCE, assoc) else { return Ok(None) };
    let (zone, name) = (report.snapshot.cluster.zone, report.name(assoc));
    let days: Vec<_> = report.trend.series(IN_FORCE, assoc).collect();
    let fall = |pair: &[(_, Spread)]| pair[0].1.middle() - pair[1].1.middle();
    let answer = match days.windows(2).max_by(|a, b| fall(a).total_cmp(&fall(b))).filter(|pair| fall(pair) >= 0.02) {
        Some(pair) => format!(
            "By {} it had lost {:.2} in a day; it is now {}",
            pair[1].0.local(zone).format("%-d %B"),
            fall(pair),
            factor_text(now)
        ),
        None => format!("It has not fallen much {}, and is now {}", since(report), factor_text(now)),
    };
    let periods =
        report.snapshot.settings.reset_period.into_iter().flat_map(|period| period.covering(report.window, zone));
    let resets = periods.map(|period| (period.from, 0.0)).filter(|(reset, _)| *reset > report.window.from);
    let changes = report.changes.iter().filter(|change| change.field == "Shares" && change.association.account == name);
    let line = |label, shape, end: fn(Spread) -> f64| {
        Series::new(label, PALETTE[0], shape, days.iter().map(|&(day, factor)| (day, end(factor))))
    };
    let mut series = if days.iter().any(|(_, factor)| factor.lowest != factor.highest) {
        vec![line("highest user", Shape::Line, |it| it.highest), line("lowest user", Shape::Dashed, |it| it.lowest)]
    } else {
        vec![line("factor", Shape::Line, Spread::middle)]
    };
    series.extend([
        Series::new("usage reset", GREY, Shape::Mark, resets),
        Series::new("shares changed", INK, Shape::Mark, changes.map(|change| (change.time, 0.0))),
    ]);
    let chart = chart::over_time(report.window, zone, Axis::FACTOR, &series)?;
    Ok(Some(Section::new("When did our factor fall?", answer).half().with([Block::Chart(chart)])))
}

fn users(report: &Report, assoc: AssocIndex) -> Result<Option<Section>> {
    let total = report.cpu_seconds(assoc);
    let Some(users) = report.users.get(report.name(assoc)).filter(|_| total > 0.0) else { return Ok(None) };
    let (named, rest) = users.split_at(users.len().min(MOST_USERS));
    let mut bars: Vec<(String, f64)> =
        named.iter().map(|(user, seconds)| (user.to_string(), Seconds(*seconds).hours().0)).collect();
    bars.extend(
        (!rest.is_empty()).then(|| {
            (format!("{} others", rest.len()), Seconds(rest.iter().map(|(_, seconds)| seconds).sum()).hours().0)
        }),
    );
    let answer = format!(
        "{} used {} of {} CPU-hours {}",
        bars[0].0,
        percent(bars[0].1 / Seconds(total).hours().0),
        amount(Seconds(total).hours()),
        since(report)
    );
    let (names, used): (Vec<String>, Vec<f64>) = bars.into_iter().unzip();
    let chart = chart::by_name(
        &names,
        Axis::of("CPU-hours"),
        &[Series::new("", PALETTE[0], Shape::Bar, used.into_iter().enumerate())],
    )?;
    Ok(Some(Section::new("Who used it?", answer).half().with([Block::Chart(chart)])))
}
