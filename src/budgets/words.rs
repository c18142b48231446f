//! Budgets as a table, and as findings.

use std::collections::BTreeMap;

use chrono_tz::Tz;

use super::balances::{Balance, Balances, PACE_DAYS, Pace, Status};
pub use super::names::{scope_words, title, unit};
use super::stages;
use crate::engine::budgets::Gap;
use crate::model::Text;
use crate::model::budget::Cycle;
use crate::model::coverage;
use crate::model::finding::{Finding, Severity};
use crate::model::stage::Restrictions;
use crate::model::time::Time;
use crate::model::units::Hours;
use crate::output::number::{amount, counted};
use crate::output::prose::{Voice, duration, period_name, some_of};
use crate::output::table::{Cell, Style, Table};
use crate::policy::stages::NextStage;

/// `24 October 2026`
pub fn day(time: Time, zone: Tz) -> String {
    time.local(zone).format("%-d %B %Y").to_string()
}

/// A sentence on whether and when a budget that has just been named is renewed.
pub fn renewal(row: &Balance, zone: Tz) -> String {
    match (row.renewal.cycle(), row.period_end) {
        (Some(cycle), Some(end)) => format!("It is renewed every {}, next on {}.", cycle_name(cycle), day(end, zone)),
        (None, Some(end)) => format!("It is not renewed, and its last day is {}.", day(end - 1, zone)),
        (_, None) => "It is not renewed, and does not expire.".into(),
    }
}

/// What follows `every`.
pub fn cycle_name(cycle: Cycle) -> String {
    match cycle {
        Cycle::Calendar(period) => period_name(period).into(),
        Cycle::Days(1) => "day".into(),
        Cycle::Months(1) => "month".into(),
        Cycle::Days(days) => counted(days.into(), "day"),
        Cycle::Months(months) => counted(months.into(), "month"),
    }
}

/// `720 CPU-hours a day, the average of the last 2.5 days`
pub fn pace(pace: Pace, tres: &str) -> String {
    let span = duration(pace.window.seconds().into());
    format!("{} {} a day, the average of the last {span}", amount(pace.hours_per_day), unit(tres))
}

pub fn caption(statements: &[Balances]) -> String {
    let line = |statement: &Balances| {
        let source = statement.sheet.as_deref().unwrap_or("GrpTRESMins");
        format!(
            "Budgets on {} as of {}, in hours charged, from {source}",
            statement.cluster,
            statement.at.spoken(statement.zone)
        )
    };
    statements.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// The budget that leaves `row` less than it has itself.
fn limiter(row: &Balance) -> Option<String> {
    Some(title(row.limited_by.as_ref()?, &row.limiting_scope))
}

pub fn table(statements: &[Balances]) -> Table<'_> {
    table_with(statements, statements.iter().flat_map(|all| all.balances.iter().map(move |row| (all, row))).collect())
}

/// Some of one statement's balances.
pub fn table_of<'a>(statement: &'a Balances, balances: Vec<&'a Balance>) -> Table<'a> {
    table_with(std::slice::from_ref(statement), balances.into_iter().map(|row| (statement, row)).collect())
}

/// People see only the columns that tell them something.
fn table_with<'a>(statements: &[Balances], rows: Vec<(&'a Balances, &'a Balance)>) -> Table<'a> {
    let shown: Vec<&Balance> = rows.iter().map(|(_, row)| *row).collect();
    let any = |has: fn(&Balance) -> bool| shown.iter().any(|row| has(row));
    let time = |all: &Balances, time: Option<Time>| time.map(|time| Cell::time(time, all.zone));
    let date = |all: &Balances, time: Option<Time>| time.map(|time| time.date(all.zone).to_string());
    fn next(row: &Balance) -> Option<&NextStage> {
        row.stage.as_ref().filter(|_| !row.is_past)?.next.as_ref()
    }
    let restrictions = |row: &Balance| row.stage.as_ref().map(|stage| stage.restrictions);
    Table::of(rows)
        .text("account", "Account", |(_, row)| row.account.clone())
        .for_people("For", |(_, row)| scope_words(&row.scope))
        .shown_if(any(|row| !row.scope.is_plain()))
        .text("tres", "TRES", |(_, row)| row.tres.clone())
        .data("period_start", move |(all, row)| time(all, Some(row.period_start)))
        .data("period_end", move |(all, row)| time(all, row.period_end))
        .for_people("From", move |(all, row)| date(all, Some(row.period_start)))
        .for_people("To", move |(all, row)| date(all, row.period_end))
        .shown_if(any(|row| row.period_end.is_some()))
        .number("budget_hours", "Budget", Style::Amount, |(_, row)| row.budget_hours)
        .number("used_hours", "Used", Style::Amount, |(_, row)| row.used_hours)
        .number("remaining_hours", "Left", Style::Amount, |(_, row)| row.remaining_hours)
        .number("available_hours", "Available", Style::Amount, |(_, row)| row.available_hours)
        .shown_if(any(|row| row.available_hours != row.remaining_hours))
        .number("slurm_counter_hours", "GrpTRESRaw", Style::Amount, |(_, row)| row.slurm_counter_hours)
        .shown_if(any(|row| row.slurm_counter_hours.is_some()))
        .data("runs_out", move |(all, row)| time(all, row.runs_out))
        .for_people("Runs out", move |(all, row)| date(all, row.runs_out))
        .shown_if(any(|row| row.runs_out.is_some()))
        .text("status", "Status", |(_, row)| row.status.name())
        .number("pace_hours_per_day", "Per day", Style::Amount, |(_, row)| row.pace.map(|pace| pace.hours_per_day))
        .shown_if(any(|row| row.runs_out.is_some()))
        .data("pace_since", move |(all, row)| time(all, row.pace.map(|pace| pace.window.from)))
        .number("cap_percent", "Cap", Style::Percent, |(_, row)| row.of_capacity.map(|(cap, _)| 100.0 * cap))
        .shown_if(any(|row| row.of_capacity.is_some()))
        .number("used_percent", "Of capacity", Style::Percent, |(_, row)| row.of_capacity.map(|(_, used)| 100.0 * used))
        .shown_if(any(|row| row.of_capacity.is_some()))
        .data("period", |(_, row)| row.renewal.name())
        .data("once_hours", |(_, row)| row.remaining_hours.map(|_| row.once_hours))
        .data("limited_by", |(_, row)| row.limited_by.clone().unwrap_or_default())
        .data("slurm_limit_hours", |(_, row)| row.slurm_limit_hours)
        .data("shared_with", |(_, row)| row.shared_with.join(","))
        .data("budget", |(_, row)| row.scope.name.clone())
        .data("user", |(_, row)| row.scope.user.clone())
        .data("partition", |(_, row)| row.scope.partition.clone())
        .data("qos", |(_, row)| row.scope.qos.clone())
        .data("own_hours", |(_, row)| row.own_hours)
        .text("stage", "Stage", |(_, row)| row.stage_name().to_owned())
        .shown_if(any(|row| !row.stage_name().is_empty()))
        .text("next_stage", "Next stage", |(_, row)| next(row).map(|next| next.name.clone()).unwrap_or_default())
        .shown_if(any(|row| next(row).is_some()))
        .number("hours_to_next_stage", "After", Style::Amount, |(_, row)| next(row).map(|next| next.hours))
        .shown_if(any(|row| next(row).is_some()))
        .data("max_factor", move |(_, row)| restrictions(row).and_then(|it| it.factor))
        .data("max_jobs", move |(_, row)| restrictions(row).and_then(|it| it.max_jobs))
        .data("stop", move |(_, row)| restrictions(row).map(|it| it.stop))
        .text("cluster", "Cluster", |(all, _)| all.cluster.clone())
        .shown_if(statements.len() > 1)
        .text("note", "Note", |(_, row)| remark(row))
        .shown_if(any(|row| !remark(row).is_empty()))
        .build()
}

/// Whether the site's policy is that its jobs do not start: in a stage that stops them or, without stages, once overspent.
fn should_be_stopped(row: &Balance) -> bool {
    if row.has_stages() { row.stage.as_ref().is_some_and(|stage| stage.restrictions.stop) } else { row.is_overspent() }
}

fn remark(row: &Balance) -> String {
    let state = match (row.gap, limiter(row)) {
        (Some(Gap::History(_)), _) => format!("history too short: {} or more used", amount(row.counted_hours)),
        (Some(Gap::Hole(_)), _) => format!("hole in history: {} or more used", amount(row.counted_hours)),
        (Some(Gap::Size), _) => "cluster size unknown".into(),
        _ if row.is_overspent() && row.is_past => "went over".into(),
        _ if row.is_overspent() && should_be_stopped(row) && !row.is_stopped && row.slurm_counter_hours.is_some() => {
            "overspent, not stopped by Slurm".into()
        }
        _ if row.is_overspent() => "overspent".into(),
        (_, Some(above)) if !row.is_past => match row.available_hours {
            Some(hours) if hours < Hours::ZERO => format!("capped by {above}, which is {} over", amount(-hours)),
            Some(hours) => format!("capped by {above}, which has {} left", amount(hours)),
            None => format!("capped by {above}"),
        },
        _ if row.status > row.own_status && !row.is_past => "a budget above it is running out".into(),
        _ => String::new(),
    };
    let shared = (!row.shared_with.is_empty()).then(|| format!("shared with {}", row.shared_with.join(", ")));
    [state].into_iter().filter(|state| !state.is_empty()).chain(shared).collect::<Vec<_>>().join("; ")
}

/// Why a balance is unknown, and what would make it known.
pub fn why_unknown(statement: &Balances, row: &Balance) -> Option<String> {
    let gap = row.gap?;
    let budget = format!(
        "{}'s {} balance from {}",
        title(&row.account, &row.scope),
        row.tres,
        day(row.period_start, statement.zone)
    );
    Some(match gap {
        Gap::History(start) => format!(
            "{budget} is unknown: stored history starts on {}, and holds {} {} of it. \
             Import older jobs, or give the sheet a row with the period `opening`",
            start.spoken(statement.zone),
            amount(row.counted_hours),
            unit(&row.tres)
        ),
        Gap::Hole(hole) => format!(
            "{budget} is unknown, since {}; {}",
            coverage::spoken(hole, statement.zone),
            coverage::remedy(hole, &statement.cluster, statement.zone)
        ),
        Gap::Size => format!(
            "{budget} is unknown: it is a percentage, and the store does not say how much {} the cluster had for all \
             of that time. Give it in hours, or fill the store with `sfair pull`",
            row.tres
        ),
    })
}

/// What follows the table: the budgets that need someone, worst first, and how to read the rest.
pub fn footer(statement: &Balances, has_history: bool) -> Vec<String> {
    const MOST: usize = 5;
    let (findings, rows) = (findings(statement), || statement.balances.iter());
    let mut paragraphs: Vec<String> =
        findings.iter().take(MOST).map(|finding| format!("{} {}", finding.summary, finding.evidence)).collect();
    let is_blocked = |row: &&Balance| row.status == Status::Exhausted && row.own_status != Status::Exhausted;
    let mut blocked = BTreeMap::<String, Vec<String>>::new();
    for row in rows().filter(is_blocked) {
        limiter(row)
            .into_iter()
            .for_each(|above| blocked.entry(above).or_default().push(title(&row.account, &row.scope)));
    }
    for (above, mut accounts) in blocked.into_iter().take(MOST) {
        accounts.dedup();
        paragraphs.push(format!(
            "Exhausted only because the budget of {above}, which covers them, is used up: {}. `Left` is what each has of its own, \
             and `Available` what {above} has.",
            some_of(&accounts, ", ")
        ));
    }
    let closing = [
        rows()
            .any(|row| row.of_capacity.is_some())
            .then(|| "A percentage counts hours held, not hours charged.".into()),
        (findings.len() > MOST).then(|| format!("The table shows {} more like these.", findings.len() - MOST)),
        findings.iter().find(|finding| finding.severity == Severity::Critical).map(|finding| finding.remedy.clone()),
        rows()
            .any(|row| row.runs_out.is_some())
            .then(|| format!("Forecasts assume the daily use of the last {PACE_DAYS} days, or of the period so far.")),
        (!has_history && rows().any(|row| row.renewal.cycle().is_some()))
            .then(|| "For past periods, and those that went over, add --history.".into()),
    ];
    let closing = closing.into_iter().flatten().collect::<Vec<_>>().join(" ");
    paragraphs.extend((!closing.is_empty()).then_some(closing));
    paragraphs
}

/// One for each budget that is overspent or in warning by its own use, worst first. It is critical where Slurm is not
/// stopping an overspent account.
pub fn findings(statement: &Balances) -> Vec<Finding> {
    let mut rows: Vec<&Balance> = statement.balances.iter().filter(|row| !row.is_past).collect();
    rows.sort_by(|a, b| b.used_fraction().unwrap_or(f64::MAX).total_cmp(&a.used_fraction().unwrap_or(f64::MAX)));
    let mut findings: Vec<Finding> = rows.into_iter().filter_map(|row| finding(statement, row)).collect();
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
    findings
}

fn finding(statement: &Balances, row: &Balance) -> Option<Finding> {
    let (used, budget) = (row.used_hours?, row.budget_hours?);
    let (should_stop, stage) = (should_be_stopped(row), row.stage.as_ref()?);
    let (severity, evidence, remedy) = match row.own_status {
        _ if should_stop && statement.is_pbs => {
            (Severity::Critical, "PBS knows nothing of this budget.".into(), "Hold its jobs, or top it up.")
        }
        _ if should_stop && statement.is_assumed => (
            Severity::Warning,
            "Whether Slurm is stopping it is not known, since the cluster's settings are assumed.".into(),
            "Give the real settings to pull or import with --slurm-conf.",
        ),
        _ if should_stop && !row.is_stopped => (
            Severity::Critical,
            format!("Slurm is not stopping it: {}.", why_not_stopped(statement, row)),
            "To make Slurm enforce budgets, see `sfair plan limits --help`.",
        ),
        _ if should_stop => {
            (Severity::Warning, "Slurm is holding its jobs.".into(), "Add a `once` row to the sheet to top it up.")
        }
        _ if row.has_stages() && stage.restrictions != Restrictions::default() => {
            (Severity::Warning, String::new(), "Add a `once` row to the sheet to top it up.")
        }
        status if status == Status::Warning || row.is_overspent() || stage.current.is_some() => {
            (Severity::Notice, forecast(row, statement.zone, Voice::Open), "Tell its owner, or top it up.")
        }
        _ => return None,
    };
    let evidence = format!("{} {evidence}", stages::sentences(stage, &row.tres)).trim().to_owned();
    Some(Finding {
        key: format!("budget/{}", [row.key_parts(), row.shared_with.clone()].concat().join("/")),
        severity,
        account: Some(row.account.clone()),
        summary: format!(
            "{} has used {} of {} {} since {}.",
            title(&row.account, &row.scope),
            amount(used),
            amount(budget),
            unit(&row.tres),
            day(row.period_start, statement.zone)
        ),
        evidence,
        remedy: remedy.into(),
        command: Some("sfair budgets".into()),
    })
}

fn why_not_stopped(statement: &Balances, row: &Balance) -> String {
    let counter = amount(row.slurm_counter_hours.unwrap_or_default());
    match row.slurm_limit_hours {
        _ if !statement.is_enforced => "AccountingStorageEnforce lacks `limits`".into(),
        None if row.slurm_counter_hours.is_none() => "none of its limits holds these jobs back".into(),
        None => format!("no GrpTRESMins for {} is on record", row.tres),
        Some(limit) if statement.counter_decays => {
            format!("its counter decays, and reads {counter} against a limit of {}", amount(limit))
        }
        Some(limit) => format!("its counter reads {counter} against a limit of {}", amount(limit)),
    }
}

/// When a budget runs out, with the pace that this assumes. Empty where the balance is unknown or overspent.
pub fn forecast(row: &Balance, zone: Tz, voice: Voice) -> String {
    let name = |above: &Text| match voice {
        _ if *above == row.account => "another of its budgets".into(),
        Voice::Private => "an account above".into(),
        Voice::Open => above.clone(),
    };
    let above = row.limited_by.as_ref().filter(|_| row.status == Status::Exhausted);
    match (row.pace.map(|measured| pace(measured, &row.tres)), row.runs_out, &row.runs_out_with, above) {
        (.., Some(above)) if *above == row.account => {
            "Nothing is left of another of its budgets, which caps it.".into()
        }
        (.., Some(above)) => format!("Nothing is left of the budget of {}, which caps it.", name(above)),
        (_, Some(time), Some(above), _) => {
            format!("It is capped by {}, which at its own recent pace runs out on {}.", name(above), day(time, zone))
        }
        (Some(pace), Some(time), ..) => format!("At {pace}, it runs out on {}.", day(time, zone)),
        (Some(pace), None, ..) if row.status != Status::Exhausted => format!("At {pace}, it lasts."),
        _ => String::new(),
    }
}
