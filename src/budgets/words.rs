//! Budgets as a table, and as findings.

use std::collections::BTreeMap;

use chrono_tz::Tz;

use super::balances::{Balance, Balances, PACE_DAYS, Pace, Status};
use crate::engine::budgets::Gap;
use crate::model::coverage;
use crate::model::finding::{Finding, Severity};
use crate::model::time::Time;
use crate::model::units::Hours;
use crate::model::{Text, tres};
use crate::output::number::amount;
use crate::output::prose::{Voice, duration, some_of};
use crate::output::table::{Cell, Column, Style, Table};

/// `CPU-hours`
pub fn unit(name: &str) -> String {
    match name {
        tres::CPU => "CPU-hours".into(),
        tres::GPU => "GPU-hours".into(),
        tres::MEM => "MiB-hours".into(),
        other => format!("{other}-hours"),
    }
}

/// `24 October 2026`
pub fn day(time: Time, zone: Tz) -> String {
    time.local(zone).format("%-d %B %Y").to_string()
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

/// People see only the columns that tell them something.
fn columns(statements: &[Balances]) -> Vec<Column> {
    let any = |has: fn(&Balance) -> bool| statements.iter().flat_map(|statement| &statement.balances).any(has);
    let hours = |name, heading| Column::new(name, heading, Style::Amount);
    let shown = |heading| Column::for_people(heading);
    vec![
        Column::text("account", "Account"),
        Column::text("tres", "TRES"),
        Column::data("period_start"),
        Column::data("period_end"),
        shown("From"),
        shown("To").shown_if(any(|row| row.period_end.is_some())),
        hours("budget_hours", "Budget"),
        hours("used_hours", "Used"),
        hours("remaining_hours", "Left"),
        hours("available_hours", "Available").shown_if(any(|row| row.available_hours != row.remaining_hours)),
        hours("slurm_counter_hours", "GrpTRESRaw").shown_if(any(|row| row.slurm_counter_hours.is_some())),
        Column::data("runs_out"),
        shown("Runs out").shown_if(any(|row| row.runs_out.is_some())),
        Column::text("status", "Status"),
        hours("pace_hours_per_day", "Per day").shown_if(any(|row| row.runs_out.is_some())),
        Column::data("pace_since"),
        Column::new("cap_percent", "Cap", Style::Percent).shown_if(any(|row| row.of_capacity.is_some())),
        Column::new("used_percent", "Of capacity", Style::Percent).shown_if(any(|row| row.of_capacity.is_some())),
        Column::data("period"),
        Column::data("once_hours"),
        Column::data("limited_by"),
        Column::data("slurm_limit_hours"),
        Column::data("shared_with"),
        Column::text("cluster", "Cluster").shown_if(statements.len() > 1),
        Column::text("note", "Note").shown_if(any(|row| !remark(row).is_empty())),
    ]
}

pub fn table(statements: &[Balances]) -> Table<'_> {
    let rows = statements.iter().flat_map(|statement| statement.balances.iter().map(|row| cells(statement, row)));
    Table::new(columns(statements), rows)
}

/// Some of one statement's balances.
pub fn table_of<'a>(statement: &'a Balances, balances: Vec<&'a Balance>) -> Table<'a> {
    Table::new(columns(std::slice::from_ref(statement)), balances.into_iter().map(|row| cells(statement, row)))
}

fn cells(statement: &Balances, row: &Balance) -> Vec<Cell> {
    let time = |time: Option<Time>| Cell::from(time.map(|time| Cell::time(time, statement.zone)));
    let date = |time: Option<Time>| Cell::from(time.map(|time| time.date(statement.zone).to_string()));
    vec![
        (&row.account).into(),
        (&row.tres).into(),
        time(Some(row.period_start)),
        time(row.period_end),
        date(Some(row.period_start)),
        date(row.period_end),
        row.budget_hours.into(),
        row.used_hours.into(),
        row.remaining_hours.into(),
        row.available_hours.into(),
        row.slurm_counter_hours.into(),
        time(row.runs_out),
        date(row.runs_out),
        row.status.name().into(),
        row.pace.map(|pace| pace.hours_per_day).into(),
        time(row.pace.map(|pace| pace.window.from)),
        row.of_capacity.map(|(cap, _)| 100.0 * cap).into(),
        row.of_capacity.map(|(_, used)| 100.0 * used).into(),
        row.renewal.name().into(),
        row.remaining_hours.map(|_| row.once_hours).into(),
        row.limited_by.clone().unwrap_or_default().into(),
        row.slurm_limit_hours.into(),
        row.shared_with.join(",").into(),
        statement.cluster.as_str().into(),
        remark(row).into(),
    ]
}

fn remark(row: &Balance) -> String {
    let state = match (row.gap, &row.limited_by) {
        (Some(Gap::History(_)), _) => format!("history too short: {} or more used", amount(row.counted_hours)),
        (Some(Gap::Hole(_)), _) => format!("hole in history: {} or more used", amount(row.counted_hours)),
        (Some(Gap::Size), _) => "cluster size unknown".into(),
        _ if row.is_overspent() && row.is_past => "went over".into(),
        _ if row.is_overspent() && !row.is_stopped && row.slurm_counter_hours.is_some() => {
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
    let budget = format!("{}'s {} balance from {}", row.account, row.tres, day(row.period_start, statement.zone));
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
    let mut blocked = BTreeMap::<&Text, Vec<String>>::new();
    for row in rows().filter(is_blocked) {
        row.limited_by.iter().for_each(|above| blocked.entry(above).or_default().push(row.account.to_string()));
    }
    for (above, mut accounts) in blocked.into_iter().take(MOST) {
        accounts.dedup();
        paragraphs.push(format!(
            "Exhausted only because the budget of {above}, above them, is used up: {}. `Left` is what each has of its own, \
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
    let (severity, evidence, remedy) = match row.own_status {
        _ if row.is_overspent() && row.slurm_counter_hours.is_none() => {
            (Severity::Critical, "PBS knows nothing of this budget.".into(), "Hold its jobs, or top it up.")
        }
        _ if row.is_overspent() && statement.is_assumed => (
            Severity::Warning,
            "Whether Slurm is stopping it is not known, since the cluster's settings are assumed.".into(),
            "Give the real settings to pull or import with --slurm-conf.",
        ),
        _ if row.is_overspent() && !row.is_stopped => (
            Severity::Critical,
            format!("Slurm is not stopping it: {}.", why_not_stopped(statement, row)),
            "To make Slurm enforce budgets, see `sfair plan limits --help`.",
        ),
        _ if row.is_overspent() => {
            (Severity::Warning, "Slurm is holding its jobs.".into(), "Add a `once` row to the sheet to top it up.")
        }
        Status::Warning => {
            (Severity::Notice, forecast(row, statement.zone, Voice::Open), "Tell its owner, or top it up.")
        }
        _ => return None,
    };
    let subject = [row.account.as_str(), &row.tres].into_iter().chain(row.shared_with.iter().map(String::as_str));
    Some(Finding {
        key: format!("budget/{}", subject.collect::<Vec<_>>().join("/")),
        severity,
        account: Some(row.account.clone()),
        summary: format!(
            "{} has used {} of {} {} since {}.",
            row.account,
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
        None => format!("no GrpTRESMins for {} is on record", row.tres),
        Some(limit) if statement.counter_decays => {
            format!("its counter decays, and reads {counter} against a limit of {}", amount(limit))
        }
        Some(limit) => format!("its counter reads {counter} against a limit of {}", amount(limit)),
    }
}

/// When a budget runs out, with the pace that this assumes. Empty where the balance is unknown or overspent.
pub fn forecast(row: &Balance, zone: Tz, voice: Voice) -> String {
    let name = |above: &Text| if voice == Voice::Private { "an account above".into() } else { above.clone() };
    let above = row.limited_by.as_ref().filter(|_| row.status == Status::Exhausted);
    match (row.pace.map(|measured| pace(measured, &row.tres)), row.runs_out, &row.runs_out_with, above) {
        (.., Some(above)) => format!("Nothing is left of the budget of {}, which caps it.", name(above)),
        (_, Some(time), Some(above), _) => {
            format!("It is capped by {}, which at its own recent pace runs out on {}.", name(above), day(time, zone))
        }
        (Some(pace), Some(time), ..) => format!("At {pace}, it runs out on {}.", day(time, zone)),
        (Some(pace), None, ..) if row.status != Status::Exhausted => format!("At {pace}, it lasts."),
        _ => String::new(),
    }
}
