//! `GrpTRESMins` that stop each account at its true budget, although Slurm's counter decays.

use std::collections::{BTreeMap, BTreeSet};

use super::draft::{Base, ConfLine, Draft, Row, plugin_line};
use super::some_of;
use crate::analysis::budgets::{self, Balance, Detail};
use crate::engine::view::Phase;
use crate::model::Text;
use crate::model::budget::Spending;
use crate::model::error::{Error, Result};
use crate::model::limits::Limit;
use crate::model::plan::{Kind, Setting, Value};
use crate::model::run_fields::RunFields;
use crate::model::settings::Settings;
use crate::model::time::{MINUTE, Time, Window};
use crate::model::tree::AssocIndex;
use crate::model::tres::Tres;
use crate::model::units::{Hours, Minutes, Seconds};
use crate::store::scan::StoredRun;

pub fn plan(base: &Base) -> Result<Draft> {
    if base.own.budgets.sheet.is_none() {
        return Err(Error::new("a plan of limits needs a budget sheet, since it overwrites the GrpTRESMins")
            .hint("draft one with `sfair budgets --write-sheet budgets.csv`, and name it with --budgets"));
    }
    let statement = budgets::statement(&base.own, base.at, Detail::Balances)?;
    let balances = binding(base, &statement.balances)?;
    let mut rows: Vec<Row> = balances.iter().map(|balance| row(base, balance)).collect();
    let planned: BTreeSet<_> =
        balances.iter().map(|balance| (balance.assoc, Setting::Minutes(balance.tres.clone()))).collect();
    // A budget that has left the sheet must not leave its last limit behind.
    for (assoc, setting) in base.written(Kind::Limits).into_iter().filter(|slot| !planned.contains(slot)) {
        rows.extend(base.original(assoc, &setting).map(|value| base.row(assoc, setting, value)).filter(Row::is_change));
    }
    let mut draft = base.draft(Kind::Limits, statement.sheet.clone().unwrap_or_default(), true, rows)?;
    draft.doubts = statement.notes.clone();
    draft.conf = conf_lines(base.settings());
    draft.warnings = kills(base, &balances)?;
    draft.warnings.extend(overriding_qos(base, &balances));
    let period_end = balances.iter().filter_map(|balance| balance.period_end).chain(base.next_reset()).min();
    draft.plan.period_end = period_end.map(|end| end.local(draft.zone).fixed_offset());
    draft.notes = notes(base, &balances, period_end);
    Ok(draft)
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

fn row(base: &Base, balance: &Balance) -> Row {
    let Minutes(limit) = limit(balance.slurm_counter_hours.unwrap_or_default(), left(balance));
    let spending = balance.budget_hours.zip(balance.used_hours);
    Row {
        spending: spending.map(|(budget_hours, used_hours)| Spending { budget_hours, used_hours }),
        counter_hours: balance.slurm_counter_hours,
        ..base.row(balance.assoc, Setting::Minutes(balance.tres.clone()), Value::Number(limit))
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

/// The `GrpTRESMins` of a QOS, which replaces every association's for its jobs.
fn qos_limit(base: &Base, qos: &str, tres: &str) -> Option<i64> {
    let qos = &base.own.cluster.qos.get(qos)?.last().value;
    qos.limits.per_tres(Limit::GrpTRESMins).filter(|_| !qos.deleted)?.get(tres)
}

fn overriding_qos(base: &Base, balances: &[&Balance]) -> Option<String> {
    let overrides = |qos: &&Text| balances.iter().any(|balance| qos_limit(base, qos, &balance.tres).is_some());
    let names: Vec<String> = base.own.cluster.qos.keys().filter(overrides).map(Text::to_string).collect();
    (!names.is_empty()).then(|| {
        format!("Jobs under the QOS {} escape these limits: its own GrpTRESMins replaces them.", some_of(&names, ", "))
    })
}

/// The running jobs that each limit would kill, at once or before their time is up.
fn kills(base: &Base, balances: &[&Balance]) -> Result<Vec<String>> {
    let (cluster, settings) = (&base.own.cluster, base.settings());
    if settings.enforce.contains("safe") || !(settings.enforce.contains("limits") || settings.assumed) {
        return Ok(Vec::new());
    }
    let (runs, tree) = (running(base)?, cluster.roster.tree_at(base.at));
    let mut below = BTreeMap::<AssocIndex, Vec<&Running>>::new();
    for run in &runs {
        run.payer
            .into_iter()
            .flat_map(|payer| tree.path_up(payer))
            .for_each(|up| below.entry(up).or_default().push(run));
    }
    let warning = |balance: &&Balance| {
        let runs = below.get(&balance.assoc)?;
        let count = |run: &Running| run.tres.count(&balance.tres) as f64;
        let factor = |run: &Running| cluster.qos.get(&run.qos).map_or(1.0, |qos| qos.at(base.at).usage_factor);
        let draws = runs.iter().map(|run| (run.deadline, count(run) * factor(run))).collect();
        let spent = spent_at(base.at, left(balance).seconds(), draws)?;
        let is_killed = |run: &&&Running| {
            let partition_qos = settings.partitions.get(&run.partition).and_then(|partition| partition.qos.as_ref());
            let escapes =
                partition_qos.into_iter().chain([&run.qos]).any(|qos| qos_limit(base, qos, &balance.tres).is_some());
            count(run) > 0.0 && (spent == base.at || run.deadline > spent) && !escapes
        };
        let jobs: Vec<String> = runs.iter().filter(is_killed).map(|run| run.name.clone()).collect();
        let when = if spent == base.at {
            "at once".into()
        } else {
            format!("if still running at {}", spent.spoken(cluster.zone))
        };
        let noun = if jobs.len() == 1 { "job" } else { "jobs" };
        (!jobs.is_empty())
            .then(|| format!("The limit on {} would kill {noun} {} {when}.", balance.account, jobs.join(", ")))
    };
    let mut warnings: Vec<String> = balances.iter().filter_map(warning).collect();
    if let Some(last) = warnings.last_mut() {
        *last += " With safe in AccountingStorageEnforce, Slurm would let running jobs finish.";
    }
    Ok(warnings)
}

/// What a running job draws on its budgets.
struct Running {
    job_id: i64,
    /// `78 (u01)`
    name: String,
    payer: Option<AssocIndex>,
    partition: Text,
    qos: Text,
    tres: Tres,
    deadline: Time,
}

fn running(base: &Base) -> Result<Vec<Running>> {
    let (at, view) = (base.at.min(base.own.cluster.as_of), base.own.view()?);
    let keep = |runs: &mut Vec<Running>, run: &StoredRun| {
        if view.phase_at(run, at) == Some(Phase::Running) {
            runs.push(Running {
                job_id: run.job_id(),
                name: format!("{} ({})", run.job_label(), run.user()),
                payer: view.payer(run),
                partition: run.partition().into(),
                qos: run.qos().into(),
                tres: Tres::from_stored(run.tres_alloc()),
                deadline: run.start().zip(view.time_limit(run)).map_or(Time::NEVER, |(start, limit)| start + limit),
            });
        }
    };
    let mut runs: Vec<Running> =
        base.own.fold_rows(Window::new(at, at), Vec::new, keep)?.into_iter().flatten().collect();
    runs.sort_by_key(|run| run.job_id);
    Ok(runs)
}

/// When `left` TRES-seconds are gone, if jobs that each draw at a rate up to a deadline use them up.
fn spent_at(mut now: Time, Seconds(mut left): Seconds, mut draws: Vec<(Time, f64)>) -> Option<Time> {
    if left < MINUTE as f64 {
        return Some(now);
    }
    draws.sort_by_key(|draw| draw.0);
    let mut rate: f64 = draws.iter().map(|draw| draw.1).sum();
    for (end, own) in draws {
        let drawn = rate * (end - now).max(0) as f64;
        if drawn > left {
            return Some(now + (left / rate).ceil() as i64);
        }
        (now, left, rate) = (now.max(end), left - drawn, rate - own);
    }
    None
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
