//! A plan's preview, and what `apply` and `rollback` say.

use super::number::counted;
use super::prose::wrap;
use super::table::{Cell, Column, Style, Table};
use crate::export::draft::{ConfLine, Draft, Row};
use crate::model::plan::{Change, Kind, Setting, Value};
use crate::model::time::Time;

pub fn heading(draft: &Draft) -> String {
    let plan = &draft.plan;
    let spoken = |time: Time| format!(" and usage up to {}", time.spoken(draft.zone));
    let usage = plan.usage_time().map(spoken).unwrap_or_default();
    let changes = counted(plan.changes.len(), "change");
    let state = if plan.changes.is_empty() {
        "It will change nothing: Slurm has these values."
    } else {
        "Nothing has been changed."
    };
    format!("{}\n{state}\n\n", wrap(&format!("Plan for {}: {changes}, from {}{usage}.", plan.cluster, plan.source)))
}

pub fn table(draft: &Draft) -> Table<'_> {
    let any = |has: fn(&Row) -> bool| draft.rows.iter().any(has);
    let has_spending = any(|row| row.spending.is_some());
    let (is_limits, is_shares) = (draft.plan.kind == Kind::Limits, draft.plan.kind == Kind::Shares);
    let unit = match draft.plan.kind {
        Kind::Priority => "Priority",
        Kind::Shares => "Shares",
        Kind::Limits => "GrpTRESMins",
    };
    let columns = vec![
        Column::text("account", "Account"),
        Column::text("user", "User").shown_if(any(|row| !row.change.user.is_empty())),
        Column::text("partition", "Partition").shown_if(any(|row| !row.change.partition.is_empty())),
        Column::data("setting"),
        Column::text("tres", "TRES").shown_if(is_limits),
        Column::new("used_hours", "Used (h)", Style::Amount).shown_if(has_spending),
        Column::new("budget_hours", "Budget (h)", Style::Amount).shown_if(has_spending),
        Column::new("slurm_counter_hours", "Counter (h)", Style::Amount).shown_if(is_limits),
        Column::new("fairshare_now", "Slurm now", Style::Factor).shown_if(any(|row| row.fairshare_now.is_some())),
        Column::new("wanted", "Wanted", Style::Factor).shown_if(is_shares && any(|row| row.wanted.is_some())),
        Column::new("fairshare", "Planned", Style::Factor).shown_if(!is_limits),
        Column::data("before"),
        Column::data("after"),
        Column::text("change", unit),
    ];
    let cells = |row: &Row| {
        let Change { account, user, partition, setting, before, after } = &row.change;
        let (name, tres) = match setting {
            Setting::Minutes(tres) => ("GrpTRESMins".to_owned(), tres.as_str()),
            other => (other.to_string(), ""),
        };
        let mut cells = vec![account.into(), user.into(), partition.into(), name.into(), tres.into()];
        let hours = [row.spending.map(|it| it.used_hours), row.spending.map(|it| it.budget_hours), row.counter_hours];
        cells.extend(
            hours.map(Cell::from).into_iter().chain([row.fairshare_now, row.wanted, row.fairshare].map(Cell::from)),
        );
        cells.extend([before, after].map(|value| match value {
            Value::Parent => "parent".into(),
            other => Cell::from(other.number()),
        }));
        let change = if row.is_change() { format!("{before} -> {after}") } else { format!("{after} (as now)") };
        cells.push(if *setting == Setting::Dampening { format!("dampening {change}") } else { change }.into());
        cells
    };
    Table::new(columns, draft.rows.iter().map(cells)).of_cluster(&draft.plan.cluster)
}

/// What follows the table. `file` is where the plan was saved.
pub fn advice(draft: &Draft, file: Option<&str>) -> String {
    let mut lines: Vec<String> = conf_advice(&draft.conf).into_iter().collect();
    lines.extend(draft.warnings.iter().map(|warning| wrap(&format!("WARNING: {warning}"))));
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
