//! One user's screen. It names no other user, and no job but the user's own.

use serde::Serialize;
use serde_json::{Map, Value};

use super::Overview;
use crate::budgets;
use crate::budgets::balances::{Balance, Status};
use crate::engine::budgets::Gap;
use crate::fairshare::exported;
use crate::model::time::{DAY, HOUR, MINUTE, Time};
use crate::model::tree::AssocIndex;
use crate::model::units::Hours;
use crate::model::user_summary::UserSummary;
use crate::output::number::{amount, grouped};
use crate::output::prose::{Voice, duration, ordinal, wrap};
use crate::output::table::{Cell, Table};
use crate::queue::limits;
use crate::queue::limits::listing::UserLimits;
use crate::queue::limits::pending::Stuck;
use crate::queue::limits::words::pending;
use crate::queue::waits::words::own_jobs;

/// The fault itself is left out, since it can name any account.
pub const FAULTY_SHEET: &str =
    "Budgets cannot be shown, since the site's budget sheet has a fault that an administrator must correct.";

/// `assocs` are one user's associations, and `stuck` that user's jobs.
pub fn summary(overview: &Overview, assocs: &[AssocIndex], stuck: &[Stuck]) -> UserSummary {
    let controller = &overview.limits.controller;
    let (cluster, user) = (controller.cluster, &controller.tree.association(assocs[0]).user);
    let listings: Vec<UserLimits> = assocs.iter().map(|&assoc| UserLimits::new(controller, assoc)).collect();
    let alerts = stuck.iter().map(|stuck| wrap(&pending::alert(&overview.limits, stuck)) + "\n");
    let sections = listings.iter().map(|listing| section(overview, listing));
    let waits = assocs.iter().any(|&assoc| overview.jobs(assoc)[1] > 0);
    UserSummary {
        user: user.clone(),
        as_of: controller.at.min(cluster.as_of),
        heading: format!("{user} on {}, as of {}", cluster.name, controller.at.spoken(cluster.zone)),
        text: alerts.chain(sections).collect::<Vec<_>>().join("\n"),
        line: super::line::of_user(overview, assocs, stuck),
        rows: listings.iter().map(|listing| row(overview, listing)).collect(),
        notes: overview
            .limits
            .notes_for_users()
            .into_iter()
            .chain(overview.waiting.note.clone().filter(|_| waits))
            .collect(),
    }
}

fn section(overview: &Overview, listing: &UserLimits) -> String {
    let (controller, assoc) = (&overview.limits.controller, listing.assoc);
    let factor = overview.results[assoc].fairshare.zip(overview.place(assoc)).map(|(factor, (place, of))| {
        format!("Fairshare {factor:.6}, {} of {}. ", ordinal(place), grouped(of as f64, 0))
    });
    let [running, pending] = overview.jobs(assoc).map(|count| grouped(count as f64, 0));
    let mut lines = vec![
        limits::words::title(controller, assoc),
        format!("{}Jobs: {running} running, {pending} pending.", factor.unwrap_or_default()),
    ];
    if let Some(in_force) = &overview.in_force {
        lines.insert(1, wrap(&exported::words::in_force(in_force, assoc, controller.cluster.zone)));
    }
    lines.extend(overview.waiting.by_assoc.get(&assoc).map(|jobs| own_jobs::text(jobs, controller.cluster.zone)));
    lines.extend(overview.runaways.get(&assoc).map(|ids| wrap(&runaways(ids))));
    let balances = overview.balances(assoc);
    if balances.iter().any(|balance| balance.is_stopped && !balance.scope.is_narrowed()) {
        lines.push("Slurm is holding this account's jobs, because a limit is reached.".into());
    }
    lines.extend(balances.iter().map(|balance| wrap(&budget(overview, balance))));
    if overview.lacks_budgets {
        lines.push(wrap(FAULTY_SHEET));
    } else if balances.is_empty() {
        lines.push("No budget.".into());
    }
    lines.push(limits::words::text(controller, listing));
    lines.join("\n")
}

/// `ids` is never empty.
pub fn runaways(ids: &[i64]) -> String {
    match ids {
        [only] => format!("The end of job {only} was never recorded, so it is counted only up to its time limit."),
        _ => format!(
            "The ends of {} jobs, such as job {}, were never recorded, so each is counted only up to its time limit.",
            grouped(ids.len() as f64, 0),
            ids[0]
        ),
    }
}

fn budget(overview: &Overview, balance: &Balance) -> String {
    let name = budgets::words::title(&balance.account, &balance.scope);
    let (unit, zone) = (budgets::words::unit(&balance.tres), overview.budgets.zone);
    let day = |time: Time| budgets::words::day(time, zone);
    let (Some(granted), Some(used)) = (balance.budget_hours, balance.used_hours) else {
        let lacking = if balance.gap == Some(Gap::Size) { "the cluster's size" } else { "history" };
        return format!("Budget of {name}: how many {unit} are left is not known, for lack of {lacking}.");
    };
    let left = match granted - used {
        over if over < Hours::ZERO => format!("{} over", amount(-over)),
        left => format!("{} left", amount(left)),
    };
    let renewal = balance.period_end.map(|_| format!(" {}", budgets::words::renewal(balance, zone)));
    let cap = balance.limited_by.as_ref().zip(balance.available_hours).filter(|_| granted > used);
    let cap = cap.map(|(above, hours)| {
        format!(
            " {} caps that at {}.",
            budgets::words::title(above, &balance.limiting_scope),
            amount(hours.max(Hours::ZERO))
        )
    });
    let stage = balance.stage.as_ref().filter(|stage| stage.has_stages());
    let stage = stage.map(|stage| format!(" {}", budgets::stages::sentences(stage, &balance.tres)));
    let forecast = balance.runs_out.map(|_| format!(" {}", budgets::words::forecast(balance, zone, Voice::Open)));
    format!(
        "Budget of {name}: {} of {} {unit} used since {}, {left}.{}{}{}{}",
        amount(used),
        amount(granted),
        day(balance.period_start),
        cap.unwrap_or_default(),
        renewal.unwrap_or_default(),
        forecast.unwrap_or_default(),
        stage.unwrap_or_default()
    )
}

/// One association, for scripts.
#[derive(Serialize)]
struct AssociationRow<'a> {
    user: &'a str,
    account: &'a str,
    partition: &'a str,
    fairshare: Option<f64>,
    factor_in_force: Option<f64>,
    place: Option<usize>,
    running_jobs: i64,
    pending_jobs: i64,
    budget_status: &'a str,
    default_qos: &'a str,
    as_of: Cell,
    cluster: &'a str,
    budgets: Vec<Value>,
    limits: Vec<Value>,
    waiting_jobs: Vec<Value>,
}

fn row(overview: &Overview, listing: &UserLimits) -> Map<String, Value> {
    let (controller, assoc) = (&overview.limits.controller, listing.assoc);
    let (association, cluster) = (controller.tree.association(assoc), controller.cluster);
    let [running_jobs, pending_jobs] = overview.jobs(assoc);
    let balances = overview.balances(assoc);
    let status =
        balances.iter().map(|balance| balance.status).max().or(overview.lacks_budgets.then_some(Status::Unknown));
    let waiting = overview.waiting.by_assoc.get(&assoc).map_or(&[][..], Vec::as_slice);
    let row = AssociationRow {
        user: &association.user,
        account: &association.account,
        partition: &association.partition,
        fairshare: overview.results[assoc].fairshare,
        factor_in_force: overview.in_force.as_ref().and_then(|in_force| in_force.factor(assoc)),
        place: overview.place(assoc).map(|(place, _)| place),
        running_jobs,
        pending_jobs,
        budget_status: status.map_or("", Status::name),
        default_qos: &listing.default_qos,
        as_of: Cell::time(controller.at, cluster.zone),
        cluster: &cluster.name,
        budgets: budgets::words::table_of(&overview.budgets, balances).into_objects(),
        limits: limits::words::rows(controller, std::slice::from_ref(listing)).into_objects(),
        waiting_jobs: own_jobs::table(waiting, cluster.zone).into_objects(),
    };
    serde_json::to_value(row).and_then(serde_json::from_value).expect("a struct is a JSON object")
}

pub fn text(summaries: &[UserSummary], now: Time) -> String {
    let screen = |summary: &UserSummary| {
        let age = now - summary.as_of;
        let unit = [DAY, HOUR].into_iter().find(|unit| age >= 2 * unit).unwrap_or(MINUTE);
        let age = match age / unit * unit {
            ..0 => String::new(),
            0 => " (just now)".into(),
            age => format!(" ({} ago)", duration(age.into())),
        };
        format!("{}{age}\n\n{}", summary.heading, summary.text)
    };
    summaries.iter().map(screen).collect::<Vec<_>>().join("\n")
}

/// One object for each association.
pub fn objects(summaries: &[UserSummary], now: Time) -> Vec<Map<String, Value>> {
    let aged = |summary: &UserSummary, row: &Map<String, Value>| {
        row.clone().into_iter().chain([("age_seconds".into(), (now - summary.as_of).into())]).collect()
    };
    summaries.iter().flat_map(|summary| summary.rows.iter().map(move |row| aged(summary, row))).collect()
}

/// The same without the lists of budgets, limits and waiting jobs.
pub fn table(summaries: &[UserSummary], now: Time) -> Table<'static> {
    let objects = objects(summaries, now);
    let fields = objects.first().into_iter().flatten().filter(|(_, value)| !value.is_array());
    let names: Vec<String> = fields.map(|(name, _)| name.clone()).collect();
    let mut table = Table::of(objects);
    for name in names {
        table = table.data(&name.clone(), move |object| match object.get(&name) {
            Some(Value::String(text)) => text.into(),
            Some(Value::Number(number)) => number.as_i64().map_or(number.as_f64().into(), Cell::Int),
            _ => Cell::Null,
        });
    }
    table.build()
}
