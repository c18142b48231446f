//! Limits that stop each account at its true budget, although Slurm's counter decays.

use std::collections::{BTreeMap, BTreeSet};

use super::counters::LiveCounters;
use super::draft::{Base, ConfLine, DraftPlan, DraftRow, plugin_line};
use super::kills::{Headroom, kills};
use crate::budgets::balances::{self, Balance, Detail};
use crate::model::budget::Spending;
use crate::model::error::{Error, Result};
use crate::model::limits::Limit;
use crate::model::listing::Sshare;
use crate::model::plan::{MoveCause, PlanKind, Setting, Value};
use crate::model::qos::Qos;
use crate::model::settings::Settings;
use crate::model::time::Time;
use crate::model::tree::AssocIndex;
use crate::model::tres::{CPU, NODE};
use crate::model::units::{Hours, Minutes};
use crate::output::prose::some_of;

/// How a budget is enforced.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StopMethod {
    /// `GrpTRESMins`, at which Slurm stops the account by itself. Without `safe`, it kills the running jobs then.
    AtLimit,
    /// Each plan holds the new jobs of the accounts that are spent by then.
    Hold,
}

impl StopMethod {
    pub fn new(is_safe: bool, may_kill: bool) -> Self {
        if is_safe || may_kill { Self::AtLimit } else { Self::Hold }
    }
}

/// The rows of a plan, by the slot that each is for.
type Rows = BTreeMap<(AssocIndex, Setting), DraftRow>;

/// `listing` is what `sshare` has just printed, or why it could not be asked.
pub fn plan(base: &Base, listing: &Result<Sshare>, method: StopMethod) -> Result<DraftPlan> {
    if base.own.budgets.sheet.is_none() {
        return Err(Error::new("a plan of limits needs a budget sheet, since it overwrites the GrpTRESMins")
            .hint("draft one with `sfair budgets --write-sheet budgets.csv`, and name it with --budgets"));
    }
    let statement = balances::statement(&base.own, base.at, Detail::Balances)?;
    let balances = binding(base, &statement.balances);
    let listing = match listing {
        _ if !base.is_of_the_present() => Err("--at names another time than the present"),
        Ok(listing) => Ok(listing),
        Err(error) => Err(error.cause.as_str()),
    };
    let (counters, read_at) =
        (listing.map(LiveCounters::new).unwrap_or_default(), listing.ok().and_then(|it| it.taken));
    let (mut rows, mut headrooms, mut unread, mut unpulled) = (Rows::new(), Vec::new(), Vec::new(), Vec::new());
    for balance in &balances {
        let live = counters.get(&balance.account, &balance.tres).map(Minutes::hours);
        let since =
            live.zip(read_at).map_or(Hours::ZERO, |(live, read_at)| used_since_pull(base, balance, live, read_at));
        unpulled.extend((since >= Hours(1.0)).then(|| format!("{} ({:.0} hours)", balance.account, since.0)));
        let left = balance.remaining_hours.unwrap_or_default() - since;
        if method == StopMethod::Hold {
            add_hold(base, balance, is_spent(left), &mut rows);
            continue;
        }
        unread.extend(live.is_none().then(|| balance.account.to_string()));
        let row = limit_row(base, balance, live.or(balance.slurm_counter_hours).unwrap_or_default(), left);
        headrooms.extend(row.is_change().then(|| Headroom {
            assoc: balance.assoc,
            tres: balance.tres.clone(),
            hours: left,
        }));
        rows.insert((balance.assoc, row.change.setting.clone()), row);
    }
    // What sfair wrote for a budget that has left the sheet, or by the other method, must not stay behind.
    let mut dropped = Vec::new();
    for slot @ (assoc, setting) in &base.written(PlanKind::Limits) {
        let Some(original) = base.original(*assoc, setting).filter(|_| !rows.contains_key(slot)) else { continue };
        let row = base.row(*assoc, setting.clone(), original);
        if !row.is_change() {
            continue;
        }
        if let Setting::Minutes(tres) = setting
            && let Some((limit, counter)) = original.number().zip(counters.get(&row.change.account, tres))
        {
            headrooms.push(Headroom {
                assoc: *assoc,
                tres: tres.clone(),
                hours: Minutes(limit).hours() - counter.hours(),
            });
        }
        let has_budget =
            |it: &&Balance| it.assoc == *assoc && [Setting::Minutes(it.tres.clone()), hold_of(it)].contains(setting);
        dropped.extend((!balances.iter().any(has_budget)).then(|| row.change.account.to_string()));
        rows.insert(slot.clone(), row);
    }
    dropped.dedup();
    unread.dedup();

    let places: BTreeMap<AssocIndex, usize> = balances.iter().map(|balance| balance.assoc).zip(0..).collect();
    let mut rows = Vec::from_iter(rows);
    rows.sort_by_key(|((assoc, _), _)| places.get(assoc).copied().unwrap_or(usize::MAX));
    let rows = rows.into_iter().map(|(_, row)| row).collect();
    let mut draft = base.draft(PlanKind::Limits, statement.sheet.clone().unwrap_or_default(), true, rows)?;
    base.rest_on(&statement, &mut draft);
    draft.plan.counters_read_at =
        read_at.filter(|_| unread.is_empty()).map(|time| time.local(draft.zone).fixed_offset());
    if base.has_accepted_sheet() {
        draft.plan.effects.get_or_insert_default().cause = MoveCause::Usage;
    }
    draft.set_defaulted(dropped);
    draft.set_kills(kills(base, &headrooms)?);
    draft.doubts = statement.notes.clone();
    draft.conf = conf_lines(base.settings());
    draft.warnings.extend(assumption(listing.err(), &unread));
    draft.warnings.extend((!unpulled.is_empty()).then(|| {
        format!(
            "Slurm's counters hold more than the stored jobs give, so that is taken off as use since the pull: {}. \
             After a purge it is too much; run `sfair pull` first.",
            some_of(&unpulled, ", ")
        )
    }));
    draft.warnings.extend(overriding_qos(base, &draft.rows));
    draft.notes = notes(base, &balances, method, draft.plan.period_end_time());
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

/// What the `live` counter has gained since the pull, beyond what is left in it of the stored jobs.
fn used_since_pull(base: &Base, balance: &Balance, live: Hours, read_at: Time) -> Hours {
    let settings = base.settings();
    // Within one period, Slurm has not counted anything more.
    if read_at - base.own.cluster.as_of < settings.calc_period {
        return Hours::ZERO;
    }
    let kept = match settings.half_life {
        _ if base.next_reset().is_some_and(|reset| reset <= read_at) => 0.0,
        0 => 1.0,
        half_life => (-((read_at - base.at) as f64) / half_life as f64).exp2(),
    };
    (live - balance.slurm_counter_hours.unwrap_or_default() * kept).max(Hours::ZERO)
}

/// For each account and TRES, the budget with the least left. One that is unknown counts as the least.
fn binding<'a>(base: &Base, balances: &'a [Balance]) -> Vec<&'a Balance> {
    let balances: Vec<&Balance> = balances.iter().filter(|balance| base.exists(balance.assoc)).collect();
    let left = |balance: &Balance| balance.remaining_hours.map_or(f64::MIN, f64::from);
    let same = balances.chunk_by(|a, b| (a.assoc, &a.tres) == (b.assoc, &b.tres));
    same.filter_map(|same| same.iter().copied().min_by(|a, b| left(a).total_cmp(&left(b)))).collect()
}

/// Slurm's limits are whole minutes.
fn is_spent(left: Hours) -> bool {
    left < Minutes(1).hours()
}

fn row_of(base: &Base, balance: &Balance, setting: Setting, after: Value) -> DraftRow {
    let spending = balance
        .budget_hours
        .zip(balance.used_hours)
        .map(|(budget_hours, used_hours)| Spending { budget_hours, used_hours });
    DraftRow { spending, ..base.row(balance.assoc, setting, after) }
}

/// The counter plus what truly remains. A spent budget needs 0: the counter would decay below any other limit.
fn limit_row(base: &Base, balance: &Balance, counter: Hours, left: Hours) -> DraftRow {
    let Minutes(limit) = if is_spent(left) { Minutes(0) } else { (counter + left).whole_minutes() };
    let mut row = row_of(base, balance, Setting::Minutes(balance.tres.clone()), Value::Number(limit));
    (row.counter_hours, row.change.counter) = (Some(counter), Some(counter.whole_minutes().0));
    row
}

/// Every job has CPUs and nodes. A budget of anything else holds only the jobs that ask for it.
fn hold_of(balance: &Balance) -> Setting {
    if [CPU, NODE].contains(&balance.tres.as_str()) { Setting::Jobs } else { Setting::Tres(balance.tres.clone()) }
}

fn add_hold(base: &Base, balance: &Balance, is_spent: bool, rows: &mut Rows) {
    let (assoc, setting) = (balance.assoc, hold_of(balance));
    let own = base.original(assoc, &setting).unwrap_or_else(|| base.current(assoc, &setting));
    let row = row_of(base, balance, setting.clone(), if is_spent { Value::Number(0) } else { own });
    if is_spent || !rows.contains_key(&(assoc, setting.clone())) {
        rows.insert((assoc, setting), row);
    }
    // The budget replaces a GrpTRESMins, which would kill jobs, and would stop an account that was topped up.
    let minutes = row_of(base, balance, Setting::Minutes(balance.tres.clone()), Value::Unset);
    if minutes.is_change() || base.original(assoc, &minutes.change.setting).is_some() {
        rows.insert((assoc, minutes.change.setting.clone()), minutes);
    }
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

/// A QOS's own limit replaces every association's for its jobs.
fn overriding_qos(base: &Base, rows: &[DraftRow]) -> Option<String> {
    let settings: BTreeSet<&Setting> =
        rows.iter().filter(|row| row.change.after != Value::Unset).map(|row| &row.change.setting).collect();
    let has = |qos: &Qos, setting: &Setting| match setting {
        Setting::Minutes(tres) => qos.limits.per_tres(Limit::GrpTRESMins).is_some_and(|all| all.get(tres).is_some()),
        Setting::Tres(tres) => qos.limits.per_tres(Limit::GrpTRES).is_some_and(|all| all.get(tres).is_some()),
        _ => qos.limits.count(Limit::GrpJobs).is_some(),
    };
    let all = base.own.cluster.qos.values().map(|history| &history.last().value);
    let overriding = all.filter(|qos| !qos.deleted && settings.iter().any(|setting| has(qos, setting)));
    let names: Vec<String> = overriding.map(|qos| qos.name.to_string()).collect();
    (!names.is_empty())
        .then(|| format!("Jobs under the QOS {} escape these limits: its own replace them.", some_of(&names, ", ")))
}

fn notes(base: &Base, balances: &[&Balance], method: StopMethod, period_end: Option<Time>) -> Vec<String> {
    let mut notes = vec![match method {
        StopMethod::AtLimit => "Each limit is Slurm's counter plus what truly remains, in minutes; a spent budget gets 0.".into(),
        StopMethod::Hold => "A spent account starts no new job, and its running jobs finish. The others are not limited until \
                             the next apply. With safe in AccountingStorageEnforce, Slurm would stop each at its budget."
            .into(),
    }];
    if method == StopMethod::AtLimit && base.settings().half_life > 0 {
        notes.push("The counter decays, so an account gains whatever decays before the next apply: plan daily.".into());
    }
    let ends = period_end.map(|end| end.spoken(base.own.cluster.zone));
    notes.extend(ends.map(|end| format!("A new period begins on {end}; these limits are wrong from then on.")));
    if balances.iter().any(|balance| !balance.shared_with.is_empty()) {
        notes.push("Until the next apply, each cluster can spend all that remains of a shared budget.".into());
    }
    notes
}
