//! `GrpTRESMins` that stop each account at its true budget, although Slurm's counter decays.

use std::collections::BTreeSet;

use super::counters::LiveCounters;
use super::draft::{Base, ConfLine, DraftPlan, DraftRow, plugin_line};
use super::kills::{Headroom, kills, qos_limit};
use crate::budgets::balances::{self, Balance, Detail};
use crate::model::Text;
use crate::model::budget::Spending;
use crate::model::error::{Error, Result};
use crate::model::listing::Sshare;
use crate::model::plan::{PlanKind, Setting, Value};
use crate::model::settings::Settings;
use crate::model::time::Time;
use crate::model::units::{Hours, Minutes};
use crate::output::prose::some_of;

/// `listing` is what `sshare` has just printed, or why it could not be asked.
pub fn plan(base: &Base, listing: &Result<Sshare>) -> Result<DraftPlan> {
    if base.own.budgets.sheet.is_none() {
        return Err(Error::new("a plan of limits needs a budget sheet, since it overwrites the GrpTRESMins")
            .hint("draft one with `sfair budgets --write-sheet budgets.csv`, and name it with --budgets"));
    }
    let statement = balances::statement(&base.own, base.at, Detail::Balances)?;
    let balances = binding(base, &statement.balances)?;
    let listing = match listing {
        _ if !base.is_of_the_present() => Err("--at names another time than the present"),
        Ok(listing) => Ok(listing),
        Err(error) => Err(error.cause.as_str()),
    };
    let counters = listing.map(LiveCounters::new).unwrap_or_default();
    let (mut rows, mut headrooms, mut unread) = (Vec::new(), Vec::new(), Vec::new());
    for balance in &balances {
        let live = counters.get(&balance.account, &balance.tres).map(Minutes::hours);
        unread.extend(live.is_none().then(|| balance.account.to_string()));
        let row = row(base, balance, live.or(balance.slurm_counter_hours).unwrap_or_default());
        if row.is_change() {
            headrooms.push(Headroom { assoc: balance.assoc, tres: balance.tres.clone(), hours: left(balance) });
        }
        rows.push(row);
    }
    // A budget that has left the sheet must not leave its last limit behind.
    let planned: BTreeSet<_> = balances.iter().map(|balance| (balance.assoc, &balance.tres)).collect();
    let mut dropped = Vec::new();
    for (assoc, setting) in base.written(PlanKind::Limits) {
        let (Setting::Minutes(tres), Some(original)) = (&setting, base.original(assoc, &setting)) else { continue };
        let row = base.row(assoc, setting.clone(), original);
        if row.is_change() && !planned.contains(&(assoc, tres)) {
            if let Some((limit, counter)) = original.number().zip(counters.get(&row.change.account, tres)) {
                headrooms.push(Headroom { assoc, tres: tres.clone(), hours: Minutes(limit).hours() - counter.hours() });
            }
            dropped.push(row.change.account.to_string());
            rows.push(row);
        }
    }
    dropped.dedup();
    unread.dedup();

    let mut draft = base.draft(PlanKind::Limits, statement.sheet.clone().unwrap_or_default(), true, rows)?;
    let local = |time: Time| time.local(base.own.cluster.zone).fixed_offset();
    let read_at = listing.ok().and_then(|listing| listing.taken);
    let period_end = balances.iter().filter_map(|balance| balance.period_end).chain(base.next_reset()).min();
    draft.plan.period_end = period_end.map(local);
    draft.plan.counters_read_at = read_at.filter(|_| unread.is_empty()).map(local);
    draft.set_defaulted(dropped);
    draft.set_kills(kills(base, &headrooms)?);
    draft.doubts = statement.notes.clone();
    draft.conf = conf_lines(base.settings());
    draft.warnings.extend(assumption(listing.err(), &unread));
    draft.warnings.extend(read_at.and_then(|read_at| unpulled_use(base, read_at)));
    draft.warnings.extend(overriding_qos(base, &balances));
    draft.notes = notes(base, &balances, period_end);
    Ok(draft)
}

/// What the plan assumes for the accounts whose counter was not read. `cause` says why there is no listing at all.
fn assumption(cause: Option<&str>, unread: &[String]) -> Option<String> {
    let opening = match cause {
        _ if unread.is_empty() => return None,
        Some(cause) => format!("Slurm's live counters were not read ({cause})"),
        None => format!("sshare shows no counter for {}", some_of(unread, ", ")),
    };
    Some(format!(
        "{opening}, so the plan assumes the counters that the stored jobs give. Those are wrong after a purge or an \
         unrecorded RawUsage=0. `apply` compares them with sshare's."
    ))
}

/// The live counters hold use that the balances lack, unless both are of about the same time.
fn unpulled_use(base: &Base, read_at: Time) -> Option<String> {
    let cluster = &base.own.cluster;
    (read_at - cluster.as_of > 2 * base.settings().calc_period).then(|| {
        format!(
            "The balances are of {}, and Slurm's counters of {}. An account gets back whatever it used in between; \
             run `sfair pull` first.",
            cluster.as_of.spoken(cluster.zone),
            read_at.spoken(cluster.zone)
        )
    })
}

/// For each account and TRES, the budget with the least left.
fn binding<'a>(base: &Base, balances: &'a [Balance]) -> Result<Vec<&'a Balance>> {
    let balances: Vec<&Balance> = balances.iter().filter(|balance| base.exists(balance.assoc)).collect();
    let unknown = balances.iter().filter(|balance| balance.remaining_hours.is_none());
    let unknown: Vec<String> = unknown.map(|balance| balance.account.to_string()).collect();
    if !unknown.is_empty() {
        return Err(Error::new(format!(
            "the balance of {} is unknown, so no limit can be set",
            some_of(&unknown, ", ")
        ))
        .hint("`sfair budgets` says what is missing, such as an opening balance"));
    }
    let same = balances.chunk_by(|a, b| (a.assoc, &a.tres) == (b.assoc, &b.tres));
    Ok(same.filter_map(|same| same.iter().copied().min_by(|a, b| left(a).0.total_cmp(&left(b).0))).collect())
}

fn left(balance: &Balance) -> Hours {
    balance.remaining_hours.unwrap_or_default()
}

/// The counter plus what truly remains. A spent budget needs 0: the counter would decay below any other limit.
fn limit(counter: Hours, remaining: Hours) -> Minutes {
    if remaining < Minutes(1).hours() { Minutes(0) } else { (counter + remaining).whole_minutes() }
}

fn row(base: &Base, balance: &Balance, counter: Hours) -> DraftRow {
    let Minutes(limit) = limit(counter, left(balance));
    let mut row = base.row(balance.assoc, Setting::Minutes(balance.tres.clone()), Value::Number(limit));
    let spending = balance.budget_hours.zip(balance.used_hours);
    row.spending =
        spending.map(|(budget_hours, used_hours)| Spending { budget_hours, used_hours, ..Spending::default() });
    row.counter_hours = Some(counter);
    row.change.counter = Some(counter.whole_minutes().0);
    row
}

/// What is still needed for limits to count.
pub fn conf_lines(settings: &Settings) -> Vec<ConfLine> {
    let now: Vec<&str> = settings.enforce.iter().map(String::as_str).collect();
    let needed = [&now[..], &["limits", "safe"]].concat().join(",");
    let unset = if settings.assumed { "unknown" } else { "unset" };
    let now = if now.is_empty() { unset.into() } else { now.join(",") };
    let enforce =
        (!settings.enforce.contains("limits")).then(|| ConfLine::new("AccountingStorageEnforce", needed, now));
    plugin_line(settings).into_iter().chain(enforce).collect()
}

fn overriding_qos(base: &Base, balances: &[&Balance]) -> Option<String> {
    let overrides = |qos: &&Text| balances.iter().any(|balance| qos_limit(base, qos, &balance.tres).is_some());
    let names: Vec<String> = base.own.cluster.qos.keys().filter(overrides).map(Text::to_string).collect();
    (!names.is_empty()).then(|| {
        format!("Jobs under the QOS {} escape these limits: its own GrpTRESMins replaces them.", some_of(&names, ", "))
    })
}

fn notes(base: &Base, balances: &[&Balance], period_end: Option<Time>) -> Vec<String> {
    let mut notes =
        vec!["Each limit is Slurm's counter plus what truly remains, in minutes; a spent budget gets 0.".into()];
    if base.settings().half_life > 0 {
        notes.push("The counter decays, so an account gains whatever decays before the next apply: plan daily.".into());
    }
    let ends = period_end.map(|end| end.spoken(base.own.cluster.zone));
    notes.extend(ends.map(|end| format!("A new period begins on {end}; these limits are wrong from then on.")));
    if balances.iter().any(|balance| !balance.shared_with.is_empty()) {
        notes.push("Until the next apply, each cluster can spend all that remains of a shared budget.".into());
    }
    notes
}
