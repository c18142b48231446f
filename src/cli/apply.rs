//! The commands that change Slurm.

use std::io::IsTerminal;
use std::path::PathBuf;

use clap::Args;

use super::audit::live_listing;
use super::{Context, Outcome, terminal};
use crate::export::draft::ConfLine;
use crate::export::writer::Writer;
use crate::export::{self, apply, counters, guards, limits, live, plan_file, priority, rollback, shares};
use crate::model::error::{Error, ErrorContext, Result};
use crate::model::plan::{Change, Plan, PlanKind};
use crate::model::settings::Settings;
use crate::output::number::counted;
use crate::output::table::{Format, Table};
use crate::store::Store;
use crate::store::lock::Lock;

/// Run a plan through sacctmgr, unless Slurm has changed since
#[derive(Args)]
#[command(after_help = "Examples:\n  sfair apply march.plan\n  sfair apply march.plan --yes")]
pub struct ApplyCommand {
    /// A file that `sfair plan --out` wrote
    plan: PathBuf,
    /// Do not ask; needed off a terminal
    #[arg(long, short)]
    yes: bool,
    /// Apply it although it is stale, its counters have changed, or a guard in the config file refuses it
    #[arg(long)]
    force: bool,
}

/// Put back what a plan replaced
#[derive(Args)]
#[command(after_help = "Examples:\n  sfair rollback march.plan\n  sfair rollback --all --yes")]
pub struct RollbackCommand {
    /// The plan that was applied
    #[arg(required_unless_present = "all")]
    plan: Option<PathBuf>,
    /// Go back to before the first plan
    #[arg(long, conflicts_with = "plan")]
    all: bool,
    /// Do not ask; needed off a terminal
    #[arg(long, short)]
    yes: bool,
    /// Leave the values that someone has changed since, and put back the rest
    #[arg(long)]
    keep_changed: bool,
}

impl ApplyCommand {
    pub fn run(self, context: &Context) -> Result<Outcome> {
        let plan = plan_file::read(&self.plan)?;
        let (lock, store, cluster) = open(context, Some(&plan))?;
        let checked = apply::PreparedApply::check(writer(context, &lock, &store, &cluster)?, &plan)?;
        // To accept a suspect sheet needs a word, even on a day when it changes nothing.
        let is_guarded = !(self.force || checked.is_begun || (checked.due.is_empty() && plan.suspects.is_empty()));
        let objections = if is_guarded { objections(context, &store, &plan)? } else { Vec::new() };
        if self.yes && !objections.is_empty() {
            return Err(Error::new(objections.join("; ")).hint("pull and plan again, or apply it anyway with --force"));
        }
        objections.iter().for_each(|objection| terminal::say(&format!("warning: {objection}")));
        confirm(&checked.due, &cluster, self.yes)?;
        let made = checked.run()?;
        let sentence = match made {
            0 => format!("Nothing to change: {cluster} already has the plan's values."),
            _ => format!("Applied {} to {cluster}, and read the result back.", counted(made, "change")),
        };
        conclude(context, &cluster, made, &sentence)?;
        let conf = conf_lines(&plan, &settings(&store, &cluster)?);
        export::words::conf_advice(&conf).iter().for_each(|advice| terminal::say(advice));
        Ok(Outcome::Done)
    }
}

impl RollbackCommand {
    pub fn run(self, context: &Context) -> Result<Outcome> {
        let plan = self.plan.as_deref().map(plan_file::read).transpose()?;
        let (lock, store, cluster) = open(context, plan.as_ref())?;
        let writer = writer(context, &lock, &store, &cluster)?;
        let Some(checked) = rollback::PreparedRollback::check(writer, plan.as_ref(), self.keep_changed)? else {
            let what = if self.all { "no plan is in force" } else { "the plan is no longer in force" };
            conclude(context, &cluster, 0, &format!("Nothing to roll back: {what} on {cluster}."))?;
            return Ok(Outcome::Done);
        };
        terminal::notes(
            checked.left.iter().map(|change| format!("the {} is gone or changed, and is left", change.subject())),
        );
        if checked.ends_priorities() && settings(&store, &cluster)?.weight("fairshare") == 0.0 {
            terminal::say(
                "warning: PriorityWeightFairshare is 0, so without these priorities there is no fairshare at all; \
                 give it its weight back in slurm.conf, and reconfigure",
            );
        }
        confirm(&checked.due, &cluster, self.yes)?;
        let made = checked.run()?;
        conclude(context, &cluster, made, &format!("Put back {} on {cluster}.", counted(made, "value")))?;
        Ok(Outcome::Done)
    }
}

/// A sentence for people, and for programs a row with the number of changes.
fn conclude(context: &Context, cluster: &str, changes: usize, sentence: &str) -> Result<()> {
    if context.format == Format::Table {
        return terminal::print_text(sentence);
    }
    context.print("", Table::of([changes]).data("changes", |&count| count).build().of_cluster(cluster))
}

/// What the guards, and Slurm's live counters, say against applying `plan` now.
fn objections(context: &Context, store: &Store, plan: &Plan) -> Result<Vec<String>> {
    let settings = &store.state(&plan.cluster)?.settings.last().value;
    let is_safe = plan.kind == PlanKind::Limits && live::is_safe(&plan.cluster, settings);
    let mut objections = guards::objections(plan, &context.config.export, is_safe, context.now);
    if plan.changes.iter().any(|change| change.counter.is_some()) {
        match live_listing(&plan.cluster) {
            Ok(listing) => objections.extend(counters::objection(plan, &listing, settings, context.now)),
            Err(error) => terminal::notes([format!("the plan's counters were not checked: {}", error.cause)]),
        }
    }
    Ok(objections)
}

/// The locked store, and the cluster that is meant.
fn open(context: &Context, plan: Option<&Plan>) -> Result<(Lock, Store, String)> {
    context.store()?;
    let (lock, store) = (context.lock()?, context.store()?);
    let cluster = match (plan, context.cluster.as_deref()) {
        (Some(plan), Some(named)) if !named.eq_ignore_ascii_case(&plan.cluster) => {
            return Err(Error::new(format!("the plan is for the cluster {}, not for {named}", plan.cluster)));
        }
        (Some(plan), _) => store.choose_cluster(Some(&plan.cluster)).map_err(|_| {
            let held = store.cluster_names().collect::<Vec<_>>().join(", ");
            Error::new(format!("the plan is for the cluster {}, and this store holds {held}", plan.cluster))
                .hint("name the store that it was made from with --store")
        })?,
        (None, named) => store.choose_cluster(named)?,
    };
    let cluster = cluster.to_owned();
    Ok((lock, store, cluster))
}

pub(super) fn writer<'a>(context: &Context, lock: &'a Lock, store: &Store, cluster: &str) -> Result<Writer<'a>> {
    Writer::new(lock, store, cluster, context.now, context.config.export.connections.get().into())
}

/// The controller's settings, or the stored ones if it cannot be asked.
fn settings(store: &Store, cluster: &str) -> Result<Settings> {
    live::settings(cluster).or_else(|_| Ok(store.state(cluster)?.settings.last().value.clone()))
}

fn conf_lines(plan: &Plan, settings: &Settings) -> Vec<ConfLine> {
    match plan.kind {
        PlanKind::Priority => priority::conf_lines(settings, &plan.source),
        PlanKind::Shares => shares::conf_lines(settings),
        PlanKind::Limits => limits::conf_lines(settings),
    }
}

fn confirm(changes: &[Change], cluster: &str, yes: bool) -> Result<()> {
    if yes || changes.is_empty() {
        return Ok(());
    }
    let count = counted(changes.len(), "change");
    if !std::io::stdin().is_terminal() {
        return Err(Error::new(format!("there is no terminal to ask on, so {count} to {cluster} were not made"))
            .hint("add --yes"));
    }
    terminal::say(&format!("{}Make {count} to {cluster}? [y/N]", export::words::changes(changes)));
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer).context(|| "cannot read the answer")?;
    if ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()) {
        Ok(())
    } else {
        Err(Error::new("nothing was changed"))
    }
}
