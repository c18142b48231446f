//! A plan's preview, and what `apply` and `rollback` say.

use std::collections::BTreeSet;

use super::draft::{ConfLine, DraftPlan, DraftRow, Kill};
use crate::model::plan::{Change, NOTABLE_MOVE, PlanKind, Setting, Value, spoken};
use crate::model::time::Time;
use crate::output::number::{counted, grouped};
use crate::output::prose::{some_of, wrap};
use crate::output::table::{Cell, Style, Table};

/// The summary names this many of the users whose factor moves.
const MOVES_NAMED: usize = 3;
/// A mail lists this many changes.
const CHANGES_MAILED: usize = 20;

/// What precedes the table.
pub fn heading(draft: &DraftPlan) -> String {
    let state = if draft.plan.changes.is_empty() {
        "It will change nothing: Slurm has these values."
    } else {
        "Nothing has been changed."
    };
    format!("{}\n{state}\n\n{}\n\n", title(draft), summary(draft))
}

fn title(draft: &DraftPlan) -> String {
    let plan = &draft.plan;
    let spoken = |time: Time| format!(" and usage up to {}", time.spoken(draft.zone));
    let usage = plan.usage_time().map(spoken).unwrap_or_default();
    let changes = counted(plan.changes.len(), "change");
    wrap(&format!("Plan for {}: {changes}, from {}{usage}.", plan.cluster, plan.source))
}

/// What the plan does to people: a sentence for each guard.
fn summary(draft: &DraftPlan) -> String {
    let effects = draft.plan.effects.unwrap_or_default();
    let part = |part: usize, whole: usize, noun: &str| {
        let percent = 100.0 * part as f64 / whole.max(1) as f64;
        format!("{} of {} ({percent:.0}%)", grouped(part as f64, 0), counted(whole, noun))
    };
    let of_accounts = draft.plan.changes.iter().filter(|it| it.user.is_empty() && it.setting != Setting::Dampening);
    let changed = of_accounts.map(|change| &change.account).collect::<BTreeSet<_>>().len();
    let mut sentences = Vec::new();
    sentences.extend((changed > 0).then(|| format!("It changes {}.", part(changed, effects.accounts, "account"))));

    let furthest = draft.moves.iter().take(MOVES_NAMED);
    let furthest: Vec<String> =
        furthest.map(|it| format!("{} from {:.2} to {:.2}", spoken(&it.key), it.before, it.after)).collect();
    sentences.push(match effects.moved_users {
        0 => format!("No user's factor in force moves by more than {NOTABLE_MOVE}."),
        moved => format!(
            "The factor in force moves by more than {NOTABLE_MOVE} for {}. The furthest: {}.",
            part(moved, effects.users, "user"),
            furthest.join("; ")
        ),
    });

    let (defaulted, names) =
        (part(draft.defaulted.len(), effects.accounts, "account"), some_of(&draft.defaulted, ", "));
    sentences.push(match draft.plan.kind {
        _ if draft.defaulted.is_empty() => "No account is defaulted.".into(),
        PlanKind::Limits => {
            format!("Defaulted to the earlier limit, since the budget has left the sheet: {defaulted}: {names}.")
        }
        PlanKind::Priority | PlanKind::Shares => format!("The default factor goes to {defaulted}: {names}."),
    });

    sentences.push(match effects.killed_jobs {
        0 => "No running job would be killed.".into(),
        jobs => format!(
            "{} would be killed. With safe in AccountingStorageEnforce, Slurm would let running jobs finish.",
            counted(jobs, "running job")
        ),
    });
    sentences.iter().map(|sentence| wrap(sentence)).collect::<Vec<_>>().join("\n")
}

/// The jobs that would be killed, then the draft's other warnings, each wrapped.
pub fn warnings(draft: &DraftPlan) -> Vec<String> {
    let kill = |Kill { account, jobs, at }: &Kill| {
        let when = at.map_or("at once".into(), |at| format!("if still running at {}", at.spoken(draft.zone)));
        let noun = if jobs.len() == 1 { "job" } else { "jobs" };
        format!("The limit on {account} would kill {noun} {} {when}.", jobs.join(", "))
    };
    let warnings = draft.kills.iter().map(kill).chain(draft.warnings.iter().cloned());
    warnings.map(|warning| wrap(&format!("WARNING: {warning}"))).collect()
}

/// Which accounts the plan stops, and which it lets run again.
pub fn holds(draft: &DraftPlan) -> Vec<String> {
    let limits = || draft.plan.changes.iter().filter(|change| change.setting.kind() == PlanKind::Limits);
    let accounts = |value: fn(&Change) -> Value| -> BTreeSet<String> {
        limits().filter(|change| value(change) == Value::Number(0)).map(|change| change.account.to_string()).collect()
    };
    let (before, after) = (accounts(|change| change.before), accounts(|change| change.after));
    let lists = [("Spent, so that new jobs wait", &after - &before), ("Jobs may start again", &before - &after)];
    let told = lists.into_iter().filter(|(_, accounts)| !accounts.is_empty());
    told.map(|(what, accounts)| wrap(&format!("{what}: {}.", some_of(&Vec::from_iter(accounts), ", ")))).collect()
}

/// A plan that the nightly job made and did not apply, for its mail.
pub fn mailed(draft: &DraftPlan) -> String {
    let all = &draft.plan.changes;
    let mut listed = changes(&all[..all.len().min(CHANGES_MAILED)]);
    if all.len() > CHANGES_MAILED {
        listed += &format!("  and {} more\n", grouped((all.len() - CHANGES_MAILED) as f64, 0));
    }
    let doubts = draft.doubts.iter().map(|doubt| wrap(&format!("Note: {doubt}.")));
    let lines = [title(draft), summary(draft), listed.trim_end().to_owned()].into_iter().chain(warnings(draft));
    lines.chain(doubts).chain(conf_advice(&draft.conf)).collect::<Vec<_>>().join("\n")
}

pub fn table(draft: &DraftPlan) -> Table<'_> {
    let any = |has: fn(&DraftRow) -> bool| draft.rows.iter().any(has);
    let (has_spending, kind) = (any(|row| row.spending.is_some()), draft.plan.kind);
    let has_holds = any(|row| matches!(row.change.setting, Setting::Jobs | Setting::Tres(_)));
    let unit = match kind {
        PlanKind::Priority => "Priority",
        PlanKind::Shares => "Shares",
        PlanKind::Limits if has_holds => "Value",
        PlanKind::Limits => "GrpTRESMins",
    };
    let value = |value: Value| if value == Value::Parent { "parent".into() } else { Cell::from(value.number()) };
    Table::of(&draft.rows)
        .text("account", "Account", |row| &row.change.account)
        .text("user", "User", |row| &row.change.user)
        .shown_if(any(|row| !row.change.user.is_empty()))
        .text("partition", "Partition", |row| &row.change.partition)
        .shown_if(any(|row| !row.change.partition.is_empty()))
        .text("setting", "Limit", |row| name_and_tres(&row.change.setting).0)
        .shown_if(has_holds)
        .text("tres", "TRES", |row| name_and_tres(&row.change.setting).1)
        .shown_if(kind == PlanKind::Limits)
        .number("used_hours", "Used (h)", Style::Amount, |row| row.spending.map(|it| it.used_hours))
        .shown_if(has_spending)
        .number("budget_hours", "Budget (h)", Style::Amount, |row| row.spending.map(|it| it.budget_hours))
        .shown_if(has_spending)
        .number("slurm_counter_hours", "Counter (h)", Style::Amount, |row| row.counter_hours)
        .shown_if(any(|row| row.counter_hours.is_some()))
        .number("fairshare_now", "Slurm now", Style::Factor, |row| row.fairshare_now)
        .shown_if(any(|row| row.fairshare_now.is_some()))
        .number("wanted", "Wanted", Style::Factor, |row| row.wanted)
        .shown_if(kind == PlanKind::Shares && any(|row| row.wanted.is_some()))
        .number("fairshare", "Planned", Style::Factor, |row| row.fairshare)
        .shown_if(kind != PlanKind::Limits)
        .data("before", move |row| value(row.change.before))
        .data("after", move |row| value(row.change.after))
        .text("change", unit, |row| arrow(row))
        .build()
        .of_cluster(&draft.plan.cluster)
}

fn name_and_tres(setting: &Setting) -> (String, String) {
    let text = setting.to_string();
    let (name, tres) = text.split_once(' ').unwrap_or((&text, ""));
    (name.into(), tres.into())
}

fn arrow(row: &DraftRow) -> String {
    let Change { setting, before, after, .. } = &row.change;
    let change = if row.is_change() { format!("{before} -> {after}") } else { format!("{after} (as now)") };
    if *setting == Setting::Dampening { format!("dampening {change}") } else { change }
}

/// What follows the table. `file` is where the plan was saved.
pub fn advice(draft: &DraftPlan, file: Option<&str>) -> String {
    let mut lines: Vec<String> = conf_advice(&draft.conf).into_iter().collect();
    lines.extend(warnings(draft));
    lines.extend(draft.notes.iter().map(|note| wrap(note)));
    let first = if draft.conf.is_empty() { "" } else { "put slurm.conf back, then " };
    lines.push(match file.map(|file| shlex::try_quote(file).unwrap_or(file.into())) {
        Some(file) => format!("\nApply:  sfair apply {file}\nUndo:   {first}sfair rollback {file}"),
        None => "\nTo keep this plan for `sfair apply`, name a file with --out.".into(),
    });
    format!("\n{}", lines.join("\n"))
}

/// The lines that slurm.conf still needs, if any.
pub fn conf_advice(conf: &[ConfLine]) -> Option<String> {
    let setting = |line: &ConfLine| format!("{}={}", line.key, line.value);
    let width = conf.iter().map(|line| setting(line).len()).max()?;
    let lines: Vec<String> =
        conf.iter().map(|line| format!("  {:width$}    (now {})", setting(line), line.now)).collect();
    let opening = match conf {
        [only] if only.value == "0" => "Slurm's own fairshare STILL COUNTS",
        _ => "NO EFFECT",
    };
    Some(format!("{opening} until you edit slurm.conf and reconfigure, after applying:\n{}", lines.join("\n")))
}

/// One line for each change.
pub fn changes(changes: &[Change]) -> String {
    changes.iter().map(|change| format!("  {}: {} -> {}\n", change.subject(), change.before, change.after)).collect()
}
