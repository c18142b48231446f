use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use clap::Args;

use super::args::At;
use super::fits::calling_user;
use super::{Context, Outcome, start_threads, terminal};
use crate::engine::data::ClusterData;
use crate::model::error::{Error, Result};
use crate::model::time::Time;
use crate::model::user_summary::UserSummary;
use crate::output::number::counted;
use crate::output::table::Format;
use crate::queue::limits::CountersFor;
use crate::report::me::{self, Overview};
use crate::store::{Store, user_summaries};

/// Show your own fairshare, waiting jobs, budgets and limits
#[derive(Args)]
#[command(after_help = "Examples:\n  sfair me\n  sfair me --user alice --format json\n  \
                        sfair me --write --me-dir /var/lib/sfair-me")]
pub struct MeCommand {
    /// Show another user's, as far as file permissions let you
    #[arg(long, short)]
    user: Option<String>,
    /// A folder with a private file for each user, which is read when the store cannot be
    /// [default: `me_dir` in the config file, else the store's name with -me]
    #[arg(long, env = "SFAIR_ME_DIR", value_name = "DIR", hide_env_values = true)]
    me_dir: Option<PathBuf>,
    /// Print one line, for a login message. It is read from your own file, if there is one
    #[arg(long, conflicts_with = "write")]
    short: bool,
    /// Write every user's file there instead
    #[arg(long, conflicts_with = "user")]
    write: bool,
    /// Leave out the waiting jobs' estimated starts, which take most of the time
    #[arg(long)]
    no_estimates: bool,
    #[command(flatten)]
    at: At,
}

impl MeCommand {
    pub fn run(self, context: &Context) -> Result<Outcome> {
        let folder = self.me_dir.clone().unwrap_or_else(|| me_dir(context));
        if self.write {
            return self.write_all(context, &folder);
        }
        let is_named = self.me_dir.is_some() || context.config.me_dir.is_some();
        let folder = Some(folder.as_path()).filter(|folder| is_named || folder.exists());
        let user = self.user.clone().map_or_else(calling_user, Ok)?;
        let folder = folder.filter(|_| self.at.at.is_none());
        let read = |folder| user_summaries::read(folder, context.cluster.as_deref(), &user);
        if self.short && context.format != Format::Table {
            return Err(Error::new("--short is a line of text").hint("leave it out for CSV or JSON"));
        }
        // A login must not wait for a scan of the store.
        if let Some(folder) = folder.filter(|folder| self.short && folder.exists()) {
            let summaries = read(folder)?;
            if summaries.iter().any(|summary| summary.line.is_empty()) {
                return Err(
                    Error::new("your file has no such line yet").hint("it comes with the next `sfair me --write`")
                );
            }
            return terminal::print_text(&me::line::text(&summaries, context.now)).map(|()| Outcome::Done);
        }
        start_threads()?;
        let summaries = match (context.store(), folder) {
            (Ok(store), _) => self.make_summaries(context, &store, &user)?,
            (Err(_), Some(folder)) => read(folder)?,
            (Err(error), None) if error.hint.is_some() => return Err(error),
            (Err(error), None) => {
                return Err(error.hint("where the store is private, name the users' files with --me-dir"));
            }
        };
        terminal::notes(summaries.iter().filter(|_| !self.short).flat_map(|summary| &summary.notes));
        match context.format {
            Format::Table if self.short => terminal::print_text(&me::line::text(&summaries, context.now)),
            Format::Table => terminal::print_text(&me::words::text(&summaries, context.now)),
            Format::Csv => context.print("", me::words::table(&summaries, context.now)),
            Format::Json => terminal::print_json(&me::words::objects(&summaries, context.now)),
        }?;
        Ok(Outcome::Done)
    }

    /// One for each cluster on which the user has an association.
    fn make_summaries(&self, context: &Context, store: &Store, user: &str) -> Result<Vec<UserSummary>> {
        let (mut summaries, mut missing) = (Vec::new(), None);
        for data in context.all_data(store)? {
            let mut overview = Overview::new(&data, self.at.resolve(&data.cluster)?, CountersFor::User(user))?;
            match overview.limits.controller.associations_of(user) {
                Ok(assocs) => {
                    terminal::notes(data.sheet_fault_note());
                    overview.list_waiting(&data, Some(&assocs), !self.no_estimates && !self.short);
                    let stuck = overview.limits.stuck_of(Some(&overview.tree().association(assocs[0]).user));
                    summaries.push(me::words::summary(&overview, &assocs, &stuck));
                }
                Err(error) if self.user.is_some() => missing = Some(error),
                Err(_) => {
                    let error = Error::new(format!("you ({user}) have no association in the store"));
                    missing = Some(error.hint("to see someone else's screen, add --user"));
                }
            }
        }
        missing.filter(|_| summaries.is_empty()).map_or(Ok(summaries), Err)
    }

    fn write_all(&self, context: &Context, folder: &Path) -> Result<Outcome> {
        start_threads()?;
        let store = context.store()?;
        for data in context.all_data(&store)? {
            let written = write_summaries(folder, &data, self.at.resolve(&data.cluster)?, !self.no_estimates)?;
            terminal::notes(strangers(&data, &written));
            terminal::notes(data.sheet_fault_note());
            let place = folder.join(&data.cluster.name);
            terminal::print_text(&format!("Wrote {} in {}.", counted(written.files, "file"), place.display()))?;
        }
        Ok(Outcome::Done)
    }
}

/// `/var/lib/sfair-me` for the store `/var/lib/sfair`, unless the config file names another.
fn me_dir(context: &Context) -> PathBuf {
    let mut beside = context.store_path.components().collect::<PathBuf>().into_os_string();
    beside.push("-me");
    context.config.me_dir.clone().unwrap_or(beside.into())
}

/// Writes one cluster's files if the config file has `me_dir`, or the store is closed. Gives a note on who got none.
pub fn write_configured(context: &Context, data: &ClusterData) -> Result<Option<String>> {
    let write = || write_summaries(&me_dir(context), data, data.cluster.as_of, true);
    if context.config.me_dir.is_some() {
        return Ok(strangers(data, &write()?));
    }
    // No one asked for these files, so the night does not fail for want of them.
    let failure = (!data.store.is_public()).then(write).and_then(Result::err);
    Ok(failure.map(|error| {
        format!("The store is closed, and users have no `sfair me`: {}. Set me_dir in the config file.", error.cause)
    }))
}

fn write_summaries(
    folder: &Path,
    data: &ClusterData,
    at: Time,
    with_estimates: bool,
) -> Result<user_summaries::WrittenSummaries> {
    let mut overview = Overview::new(data, at, CountersFor::Limited)?;
    overview.list_waiting(data, None, with_estimates);
    let mut stuck = BTreeMap::<_, Vec<_>>::new();
    for jobs in overview.limits.stuck() {
        stuck.entry(jobs.answer.request.user.clone()).or_default().push(jobs);
    }
    let summary = |assocs: Vec<_>| {
        let own = stuck.get(&overview.tree().association(assocs[0]).user);
        me::words::summary(&overview, &assocs, own.map_or(&[], Vec::as_slice))
    };
    user_summaries::write(folder, &data.cluster.name, overview.users().map(summary))
}

fn strangers(data: &ClusterData, written: &user_summaries::WrittenSummaries) -> Option<String> {
    let (first, count) = (written.strangers.first()?, counted(written.strangers.len(), "user"));
    Some(format!("{}: no `me` file for {count} whom this machine does not know, such as {first}", data.cluster.name))
}
