//! Limits that stop each account at its true budget, although Slurm's counter decays.

use std::collections::BTreeSet;

use super::counters::LiveCounters;
use super::draft::{Base, ConfLine, DraftPlan, DraftRow, plugin_line};
use super::kills::kills;
use super::limit_rows::LimitRows;
use super::suspect::Suspect;
use crate::budgets::balances::{self, Balance, Detail};
use crate::budgets::words::title;
use crate::model::Text;
use crate::model::charge_unit::is_unit_name;
use crate::model::error::{Error, Result};
use crate::model::limits::Limit;
use crate::model::listing::Sshare;
use crate::model::plan::{MoveCause, PlanKind, Setting, Value};
use crate::model::qos::Qos;
use crate::model::settings::Settings;
use crate::model::time::Time;
use crate::model::tree::Tree;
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

/// `listing` is what `sshare` has just printed, or why it could not be asked.
pub fn plan(base: &Base, listing: &Result<Sshare>, method: StopMethod) -> Result<DraftPlan> {
    if base.own.budgets.sheet.is_none() {
        return Err(Error::new("a plan of limits needs a budget sheet, since it overwrites the GrpTRESMins")
            .hint("draft one with `sfair budgets --write-sheet budgets.csv`, and name it with --budgets"));
    }
    let statement = balances::statement(&base.own, base.at, Detail::Balances)?;
    let balances: Vec<&Balance> = statement.balances.iter().filter(|balance| base.exists(balance.assoc)).collect();
    let listing = match listing {
        _ if !base.is_of_the_present() => Err("--at names another time than the present"),
        Ok(listing) => Ok(listing),
        Err(error) => Err(error.cause.as_str()),
    };
    let (counters, read_at) =
        (listing.map(LiveCounters::new).unwrap_or_default(), listing.ok().and_then(|it| it.taken));
    let tree = base.own.cluster.roster.tree_at(base.at);
    let (mut rows, mut unread, mut unpulled) = (LimitRows::new(base), Vec::new(), Vec::new());
    for balance in &balances {
        let counted_on = balance.sole_holder(&tree).filter(|_| !is_unit_name(&balance.tres));
        let live = counted_on
            .and_then(|assoc| counters.get(&tree.association(assoc).key(), &balance.tres))
            .map(Minutes::hours);
        let since =
            live.zip(read_at).map_or(Hours::ZERO, |(live, read_at)| used_since_pull(base, balance, live, read_at));
        unpulled.extend((since >= Hours(1.0)).then(|| format!("{} ({:.0} hours)", balance.account, since.0)));
        let counter = counted_on
            .filter(|_| method == StopMethod::AtLimit)
            .map(|_| live.or(balance.slurm_counter_hours).unwrap_or_default());
        let left = balance.stage.as_ref().and_then(|stage| stage.hours_to_stop).map(|hours| hours - since);
        unread.extend((counter.and(left).is_some() && live.is_none()).then(|| balance.account.to_string()));
        for holder in balance.scope.holders(&tree, balance.assoc).into_iter().filter(|&holder| base.exists(holder)) {
            rows.add(balance, holder, left, counter, counted_on.is_some());
        }
    }
    let dropped = rows.restore_the_rest(&counters);
    unread.dedup();
    unpulled.dedup();

    let (rows, headrooms) = rows.finish(&tree);
    let mut draft = base.draft(PlanKind::Limits, statement.sheet.clone().unwrap_or_default(), true, rows)?;
    base.rest_on(&statement, &mut draft);
    draft.plan.counters_read_at =
        read_at.filter(|_| unread.is_empty()).map(|time| time.local(draft.zone).fixed_offset());
    if base.has_accepted_sheet() {
        draft.plan.effects.get_or_insert_default().cause = MoveCause::Usage;
    }
    draft.plan.recipe = base.policy_checksum();
    draft.doubtful = stopped_by_edit(base, &draft);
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
    draft.warnings.extend(nowhere_to_hold(&tree, &balances));
    draft.notes = notes(base, &balances, method, draft.plan.period_end_time());
    Ok(draft)
}

/// The accounts that the plan stops, if the stages or the units are not those of the plan in force.
fn stopped_by_edit(base: &Base, draft: &DraftPlan) -> Vec<Suspect> {
    let is_edited = base.last_plan(PlanKind::Limits).is_some_and(|last| last.recipe != draft.plan.recipe);
    let stops = draft.plan.changes.iter().filter(|change| is_edited && change.after == Value::Number(0));
    let suspect = |account: &Text| Suspect {
        account: account.clone(),
        why: format!(
            "The stages or the units in the config file have changed, and {account} would be stopped at once."
        ),
    };
    stops.map(|change| &change.account).collect::<BTreeSet<_>>().into_iter().map(suspect).collect()
}

fn nowhere_to_hold(tree: &Tree, balances: &[&Balance]) -> Option<String> {
    let is_loose = |balance: &&&Balance| {
        !(balance.scope.partition.is_empty() && balance.scope.qos.is_empty()) && balance.sole_holder(tree).is_none()
    };
    let titles: Vec<String> =
        balances.iter().filter(is_loose).map(|balance| title(&balance.account, &balance.scope)).collect();
    (!titles.is_empty()).then(|| {
        format!(
            "Slurm has nowhere to hold the budget of {}: no association has exactly those jobs. Once it is spent, a plan \
             stops only the associations that name its partition, if there are any.",
            some_of(&titles, ", ")
        )
    })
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
    let is_uncounted = |balance: &&Balance| is_unit_name(&balance.tres) || balance.slurm_counter_hours.is_none();
    if method == StopMethod::AtLimit && balances.iter().any(is_uncounted) {
        notes.push("Slurm has no counter for a unit of your own, or for a user's several associations. Such a budget stops jobs \
                    only from the next apply after it is spent.".into());
    }
    if base.own.cluster.stages.iter().any(|stage| stage.factor.is_some()) && !base.has_exported_priorities() {
        notes.push("A stage's factor is in force only once you export priorities too.".into());
    }
    if balances.iter().any(|balance| !balance.shared_with.is_empty()) {
        notes.push("Until the next apply, each cluster can spend all that remains of a shared budget.".into());
    }
    notes
}
