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
use crate::output::table::{Style, Table};
use crate::policy::limits::Controller;
use crate::policy::limits::counters::Scope;

/// One row for each association, QOS and limit. A QOS without limits has one row that names none.
pub fn rows<'a>(controller: &'a Controller, listings: &'a [UserLimits]) -> Table<'a> {
    let (naming, mut rows) = (Naming::all(controller), Vec::new());
    for listing in listings {
        let (association, mut lines_of) =
            (controller.tree.association(listing.assoc), HashMap::<&Text, Vec<&ListedLimit>>::default());
        for line in &listing.lines {
            line.qos.iter().for_each(|qos| lines_of.entry(qos).or_default().push(line));
        }
        for qos in &listing.qos {
            match lines_of.get(qos) {
                Some(lines) => rows.extend(lines.iter().map(|&line| (association, qos, Some(line)))),
                None => rows.push((association, qos, None)),
            }
        }
    }
    Table::of(rows)
        .data("account", |(association, ..)| &association.account)
        .data("partition", |(association, _, line)| line.map_or(&association.partition, |line| &line.partition))
        .data("qos", |(_, qos, _)| *qos)
        .data("limit", |(.., line)| line.map(|line| line.rule.bound.name()).unwrap_or_default())
        .data("tres", |(.., line)| line.map_or("", |line| &line.rule.tres))
        .data("value", |(.., line)| line.map(|line| line.rule.value))
        .data("used", |(.., line)| line.and_then(|line| line.used))
        .data("source", move |(.., line)| line.map(|line| naming.source(&line.rule.source)).unwrap_or_default())
        .data("user", |(association, ..)| &association.user)
        .data("unit", |(.., line)| line.map(|line| unit(&line.rule)).unwrap_or_default())
        .data("replaces", move |(.., line)| line.map(|line| naming.replaced(&line.rule)).unwrap_or_default())
        .build()
        .of_cluster(&controller.cluster.name)
}

/// `any`, or the QOS under which the line holds, or else those under which it does not if they are fewer.
fn under_qos(listing: &UserLimits, line: &ListedLimit) -> String {
    if line.qos.len() == listing.qos.len() {
        "any".into()
    } else if 2 * line.qos.len() > listing.qos.len() {
        let own: std::collections::BTreeSet<&Text> = line.qos.iter().collect();
        let others: Vec<&str> = listing.qos.iter().filter(|qos| !own.contains(qos)).map(Text::as_str).collect();
        format!("not {}", others.join(","))
    } else {
        line.qos.join(",")
    }
}

/// For people: a limit that holds under several QOS is one row.
fn condensed(listings: &[UserLimits], naming: Naming) -> Table<'static> {
    let lines = || listings.iter().flat_map(|listing| listing.lines.iter().map(move |line| (listing, line)));
    let rows: Vec<_> = lines()
        .map(|(listing, line)| (line.clone(), under_qos(listing, line), naming.source(&line.rule.source)))
        .collect();
    Table::of(rows)
        .text("limit", "Limit", |(line, ..)| line.rule.bound.name())
        .number("value", "Value", Style::Amount, |(line, ..)| shown(&line.rule, line.rule.value))
        .number("used", "Used", Style::Amount, |(line, ..)| line.used)
        .text("unit", "Unit", |(line, ..)| unit(&line.rule))
        .text(
            "partition",
            "Partition",
            |(line, ..)| if line.partition.is_empty() { "any".into() } else { line.partition.clone() },
        )
        .shown_if(lines().any(|(_, line)| !line.partition.is_empty()))
        .text("qos", "QOS", |(_, qos, _)| qos.clone())
        .shown_if(lines().any(|(listing, line)| line.qos != listing.qos))
        .text("source", "Set on", |(.., source)| source.clone())
        .build()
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
    let association = |scope: &Scope| {
        if let Scope::Association(assoc) = scope { Some(controller.tree.association(*assoc)) } else { None }
    };
    Table::of(listing::readings(controller))
        .text("account", "Account", move |row| association(&row.scope).map_or("", |own| &own.account))
        .text("user", "User", move |row| association(&row.scope).map_or("", |own| &own.user))
        .text("partition", "Partition", move |row| association(&row.scope).map_or("", |own| &own.partition))
        .text("qos", "QOS", |row| if let Scope::Qos(name) = &row.scope { name.clone() } else { Text::default() })
        .text("limit", "Limit", |row| format!("{:?}", row.limit))
        .text("tres", "TRES", |row| row.tres.clone())
        .number("used", "Used", Style::Amount, |row| row.used)
        .build()
        .of_cluster(&controller.cluster.name)
}
