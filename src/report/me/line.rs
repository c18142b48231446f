//! One line for a login message.

use super::Overview;
use crate::budgets::balances::Balance;
use crate::budgets::words::unit;
use crate::model::time::{HOUR, Time};
use crate::model::tree::AssocIndex;
use crate::model::units::Hours;
use crate::model::user_summary::UserSummary;
use crate::output::number::{amount, counted, grouped};
use crate::output::prose::{duration, ordinal};
use crate::queue::limits::pending::Stuck;

const MOST_ACCOUNTS: usize = 2;

/// `assocs` are one user's associations, those of the default account first, and `stuck` that user's jobs.
pub fn of_user(overview: &Overview, assocs: &[AssocIndex], stuck: &[Stuck]) -> String {
    let account = |assoc: AssocIndex| &overview.tree().association(assoc).account;
    let mut shown = assocs.to_vec();
    shown.sort_by_key(|&assoc| {
        !overview.balances(assoc).iter().any(|balance| balance.is_stopped || balance.is_overspent())
    });
    let mut seen = std::collections::BTreeSet::new();
    shown.retain(|&assoc| seen.insert(account(assoc)));
    let of_account = |&assoc: &AssocIndex| {
        let facts = Vec::from_iter(budget(overview, assoc).into_iter().chain(factor(overview, assoc)));
        if facts.is_empty() { account(assoc).to_string() } else { format!("{}: {}", account(assoc), facts.join(", ")) }
    };
    let mut parts = Vec::from_iter(shown.iter().take(MOST_ACCOUNTS).map(of_account));
    parts.extend((shown.len() > MOST_ACCOUNTS).then(|| counted(shown.len() - MOST_ACCOUNTS, "more account")));
    let never: i64 = stuck.iter().map(|stuck| stuck.jobs).sum();
    parts.extend((never > 0).then(|| format!("{} can never start", counted(never as usize, "job"))));
    parts.join("; ")
}

/// Of the budgets that the association draws on, the one that holds it back most.
fn budget(overview: &Overview, assoc: AssocIndex) -> Option<String> {
    let balances = overview.balances(assoc);
    let is_known = |balance: &&Balance| balance.remaining_hours.is_some();
    if overview.lacks_budgets || (!balances.is_empty() && !balances.iter().any(is_known)) {
        return Some("budget unknown".into());
    }
    let urgency = |balance: &&Balance| (!balance.is_stopped, std::cmp::Reverse(balance.status));
    let balance = balances.into_iter().filter(is_known).min_by_key(urgency)?;
    let (left, unit) = (balance.available_hours.or(balance.remaining_hours)?, unit(&balance.tres));
    let is_own = balance.account == overview.tree().association(assoc).account;
    let hours = match balance.remaining_hours? {
        _ if left >= Hours::ZERO => format!("{} {unit} left", amount(left)),
        own if is_own && own < Hours::ZERO => format!("{} {unit} over budget", amount(-own)),
        _ => format!("no {unit} left in a budget that it draws on"),
    };
    Some(match balance.stage_name() {
        _ if balance.is_stopped => format!("{hours} (Slurm holds the jobs)"),
        "" => hours,
        stage => format!("{hours} (stage '{stage}')"),
    })
}

fn factor(overview: &Overview, assoc: AssocIndex) -> Option<String> {
    if let Some(in_force) = &overview.in_force {
        return in_force.factor(assoc).map(|factor| format!("priority factor {factor:.2}"));
    }
    let (factor, (place, of)) = overview.results[assoc].fairshare.zip(overview.place(assoc))?;
    Some(format!("fairshare {factor:.2} ({} of {})", ordinal(place), grouped(of as f64, 0)))
}

/// For all of a user's clusters, with the age of the oldest data.
pub fn text(summaries: &[UserSummary], now: Time) -> String {
    let of_cluster = |summary: &UserSummary| match summary.rows.first().and_then(|row| row.get("cluster")?.as_str()) {
        Some(cluster) if summaries.len() > 1 => format!("[{cluster}] {}.", summary.line),
        _ => format!("{}.", summary.line),
    };
    let age = summaries.iter().map(|summary| now - summary.as_of).max().unwrap_or(0);
    let age = if age < HOUR { String::new() } else { format!(" As of {} ago.", duration((age / HOUR * HOUR).into())) };
    format!("{}{age} More: sfair me", Vec::from_iter(summaries.iter().map(of_cluster)).join(" "))
}
