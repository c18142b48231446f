//! Limits and verdicts, as tables and in words.

pub mod fits;
pub mod naming;
pub mod obstacles;
pub mod pending;

use foldhash::HashMap;

use self::naming::{Naming, shown, unit};
use super::listing::{self, ListedLimit, UserLimits};
use crate::model::Text;
use crate::model::tree::AssocIndex;
use crate::output::prose::{grid, wrap};
use crate::output::table::{Cell, Column, Style, Table};
use crate::policy::limits::Controller;
use crate::policy::limits::counters::Scope;

/// One row for each association, QOS and limit. A QOS without limits has one row that names none.
pub fn rows<'a>(controller: &'a Controller, listings: &'a [UserLimits]) -> Table<'a> {
    let names = ["account", "partition", "qos", "limit", "tres", "value", "used", "source", "user", "unit", "replaces"];
    let rows = listings.iter().flat_map(move |listing| {
        let (association, naming) = (controller.tree.association(listing.assoc), Naming::all(controller));
        let row = move |qos: &Text, line: Option<&ListedLimit>| {
            let text = |part: &dyn Fn(&ListedLimit) -> String| Cell::from(line.map(part).unwrap_or_default());
            vec![
                (&association.account).into(),
                line.map_or(&association.partition, |line| &line.partition).into(),
                qos.into(),
                text(&|line| line.rule.bound.name()),
                text(&|line| line.rule.tres.to_string()),
                line.map(|line| line.rule.value).into(),
                line.and_then(|line| line.used).into(),
                text(&|line| naming.source(&line.rule.source)),
                (&association.user).into(),
                text(&|line| unit(&line.rule)),
                text(&|line| naming.replaced(&line.rule)),
            ]
        };
        let mut lines_of = HashMap::<&Text, Vec<&ListedLimit>>::default();
        for line in &listing.lines {
            line.qos.iter().for_each(|qos| lines_of.entry(qos).or_default().push(line));
        }
        listing.qos.iter().flat_map(move |qos| {
            let rows: Vec<_> = lines_of.get(qos).into_iter().flatten().map(|line| row(qos, Some(line))).collect();
            if rows.is_empty() { vec![row(qos, None)] } else { rows }
        })
    });
    Table::new(names.map(Column::data).into(), rows).of_cluster(&controller.cluster.name)
}

/// For people: a limit that holds under several QOS is one row.
fn condensed(listings: &[UserLimits], naming: Naming) -> Table<'static> {
    let lines = || listings.iter().flat_map(|listing| listing.lines.iter().map(move |line| (listing, line)));
    let columns = vec![
        Column::text("limit", "Limit"),
        Column::new("value", "Value", Style::Amount),
        Column::new("used", "Used", Style::Amount),
        Column::text("unit", "Unit"),
        Column::text("partition", "Partition").shown_if(lines().any(|(_, line)| !line.partition.is_empty())),
        Column::text("qos", "QOS").shown_if(lines().any(|(listing, line)| line.qos != listing.qos)),
        Column::text("source", "Set on"),
    ];
    let row = |(listing, line): (&UserLimits, &ListedLimit)| {
        let qos = if line.qos.len() == listing.qos.len() {
            "any".into()
        } else if 2 * line.qos.len() > listing.qos.len() {
            let own: std::collections::BTreeSet<&Text> = line.qos.iter().collect();
            let others: Vec<&str> = listing.qos.iter().filter(|qos| !own.contains(qos)).map(Text::as_str).collect();
            format!("not {}", others.join(","))
        } else {
            line.qos.join(",")
        };
        vec![
            line.rule.bound.name().into(),
            shown(&line.rule, line.rule.value),
            line.used.into(),
            unit(&line.rule).into(),
            if line.partition.is_empty() { "any" } else { &line.partition }.into(),
            qos.into(),
            naming.source(&line.rule.source).into(),
        ]
    };
    Table::new(columns, lines().map(row).collect::<Vec<_>>())
}

/// What can stop a job of one account; `None` if nothing can. With `is_private`, it names no other account.
pub fn of_account(controller: &Controller, listings: &[UserLimits], is_private: bool) -> Option<Table<'static>> {
    let account = listings.first()?.assoc;
    let naming = if is_private { Naming::only(controller, account) } else { Naming::all(controller) };
    let has_limits = listings.iter().any(|listing| !listing.lines.is_empty());
    has_limits.then(|| condensed(listings, naming).of_cluster(&controller.cluster.name))
}

/// `exploratory, partition batch (default account)`
pub fn title(controller: &Controller, assoc: AssocIndex) -> String {
    let association = controller.tree.association(assoc);
    let partition = if association.partition.is_empty() { "" } else { ", partition " };
    let default = if association.is_default { " (default account)" } else { "" };
    format!("{}{partition}{}{default}", association.account, association.partition)
}

/// One association's QOS and limits.
pub fn text(controller: &Controller, listing: &UserLimits) -> String {
    let named = |qos: &Text| format!("{qos}{}", if *qos == listing.default_qos { " (default)" } else { "" });
    let qos = match listing.qos.iter().map(named).collect::<Vec<_>>().join(", ") {
        none if none.is_empty() => "No QOS is open to it.".into(),
        names => wrap(&format!("QOS: {names}")),
    };
    if listing.lines.is_empty() {
        return format!("{qos}\nNo limits.\n");
    }
    format!("{qos}\n{}\n", grid(condensed(std::slice::from_ref(listing), Naming::all(controller))))
}

/// All of a user's associations, then what the tables alone do not tell.
pub fn of_user(controller: &Controller, listings: &[UserLimits]) -> String {
    let section = |listing: &UserLimits| format!("{}\n{}", title(controller, listing.assoc), text(controller, listing));
    let naming = Naming::all(controller);
    let mut replacements: Vec<String> = Vec::new();
    for rule in listings.iter().flat_map(|listing| &listing.lines).map(|line| &line.rule) {
        let (name, source) = (rule.bound.name(), naming.source(&rule.source));
        let sentence = wrap(&format!("The {name} of {source} replaces {}.", naming.replaced(rule)));
        if !rule.replaces.is_empty() && !replacements.contains(&sentence) {
            replacements.push(sentence);
        }
    }
    listings.iter().map(section).chain(Some(replacements.join("\n"))).collect::<Vec<_>>().join("\n")
}

/// slurmctld's `Grp` counters, as `scontrol show assoc_mgr` has them.
pub fn counters<'a>(controller: &'a Controller) -> Table<'a> {
    let names = [("account", "Account"), ("user", "User"), ("partition", "Partition"), ("qos", "QOS")];
    let mut columns: Vec<Column> = names.map(|(name, heading)| Column::text(name, heading)).into();
    columns.extend([
        Column::text("limit", "Limit"),
        Column::text("tres", "TRES"),
        Column::new("used", "Used", Style::Amount),
    ]);
    let rows = listing::readings(controller).map(|reading| {
        let names = match &reading.scope {
            Scope::Association(assoc) => {
                let association = controller.tree.association(*assoc);
                [association.account.as_str(), &association.user, &association.partition, ""]
            }
            Scope::Qos(qos) | Scope::QosAccount(qos, _) | Scope::QosUser(qos, _) => ["", "", "", qos],
        };
        let rest = [format!("{:?}", reading.limit).into(), reading.tres.into(), reading.used.into()];
        names.into_iter().map(Cell::from).chain(rest).collect()
    });
    Table::new(columns, rows).of_cluster(&controller.cluster.name)
}
