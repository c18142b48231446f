//! `sfair nightly`: the one command that cron runs.

mod exports;
mod report_archive;
mod statements;
mod steps;
mod thresholds;

use std::path::PathBuf;

use clap::Args;

use self::report_archive::ReportArchive;
use super::budget_args::BudgetArgs;
use super::pull::PullCommand;
use super::{Context, Outcome, terminal};
use crate::model::error::{Error, Result};
use crate::model::time::{HOUR, Time};
use crate::report::metrics::{self, Metrics};
use crate::report::news::Summary;
use crate::report::pages::SUMMARY;
use crate::store::lock::Lock;
use crate::store::nights::Nights;
use crate::store::{Store, safe_write};

/// Pull, audit and report; print only what is new, for cron to mail
#[derive(Args)]
#[command(after_help = "\
Exits 0 whatever it finds, and 2 if any part of the night failed or an export was refused.
The [nightly] section of the config file has further settings.

Example:
  15 4 * * *  sfair --config /etc/sfair/sfair.toml nightly --out /var/www/sfair")]
pub struct NightlyCommand {
    /// Where latest/, the dated reports and sfair.prom go [default: `out` under [nightly] in the config file]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Use the store as it is, for a site that fills it with `sfair import`
    #[arg(long, conflicts_with_all = ["db", "full"])]
    no_pull: bool,
    /// Save and mail the plans that [export] names, and apply none [default: `plan_only` in the config file]
    #[arg(long)]
    plan_only: bool,
    /// Pull, and print what the night would mail, export and tell owners; write and remember nothing else
    #[arg(long)]
    dry_run: bool,
    /// Note the thresholds that budgets have reached, without running on_threshold for them now or later
    #[arg(long)]
    silent_thresholds: bool,
    #[command(flatten)]
    pull: PullCommand,
    #[command(flatten)]
    budgets: BudgetArgs,
}

/// How far a night has got. It is what remains to be told if the night fails.
struct Progress {
    /// The clusters' metrics, once the report is published.
    metrics: Option<Metrics>,
    was_failing: bool,
    last_success: Option<Time>,
}

impl NightlyCommand {
    pub fn run(mut self, context: &Context) -> Result<Outcome> {
        let out = self.out.clone().or_else(|| context.config.nightly.out.clone());
        let out = out.ok_or_else(|| {
            Error::new("no folder is named for the reports")
                .hint("give --out DIR, or `out` under [nightly] in the config file")
        })?;
        let archive = ReportArchive::new(&out);
        if context.cluster.is_some() && archive.latest().exists() && !archive.latest().join(SUMMARY).exists() {
            return Err(Error::new(format!(
                "{} holds the report of several clusters, which this one's would replace",
                out.display()
            ))
            .hint("leave out --cluster, or give this cluster an --out of its own"));
        }
        let earlier = std::fs::read_to_string(archive.metrics()).unwrap_or_default();
        let (was_failing, last_success) = metrics::earlier_run(&earlier);
        let mut progress = Progress { metrics: None, was_failing, last_success };
        let lock = context.lock();
        let mut night = match &lock {
            Ok(lock) => self.remembered_night(context, lock, &archive, &mut progress),
            Err(error) => Err(error.clone()),
        };
        let is_published = progress.metrics.is_some();
        if !self.dry_run {
            let last_success = if night.is_ok() { Some(context.now) } else { progress.last_success };
            // After a night that made no report, the clusters keep their last figures.
            let carried = if is_published { String::new() } else { metrics::carried_over(&earlier, context.now) };
            let mut metrics = progress.metrics.unwrap_or_default();
            metrics.add_run(context.now, night.is_ok(), last_success);
            let text = carried + &metrics.text();
            let write = |readers| {
                archive.create(readers).and_then(|()| safe_write::replace(&archive.metrics(), text.as_bytes(), readers))
            };
            night = night.and(context.readers().and_then(write));
        }
        night.map_err(|error| failure(context, &archive, is_published, error))?;
        if progress.was_failing && !self.dry_run {
            terminal::print_text("The nightly job works again.")?;
        }
        Ok(Outcome::Done)
    }

    /// A night, between reading what the earlier ones remembered and adding to it.
    fn remembered_night(
        &mut self,
        context: &Context,
        lock: &Lock,
        archive: &ReportArchive,
        progress: &mut Progress,
    ) -> Result<()> {
        let mut nights = Nights::read(lock)?;
        progress.was_failing |= nights.is_failing;
        progress.last_success = progress.last_success.max(nights.last_success);
        let is_dry_run = self.dry_run;
        let remember = |nights: &Nights<Summary>| {
            let has_store = Store::open_if_present(lock.root()).is_ok_and(|store| store.is_some());
            if has_store && !is_dry_run { nights.write(lock) } else { Ok(()) }
        };
        // A night that cannot be remembered must not begin, or it would tell the same owners every night.
        nights.is_failing = true;
        remember(&nights)?;
        let night = self.night(context, lock, archive, &mut nights, progress);
        if night.is_ok() {
            (nights.is_failing, nights.last_success) = (false, Some(context.now));
        }
        night.and(remember(&nights))
    }
}

/// `error`, under a headline that says whose night failed, and above a line that says which report is in place.
fn failure(context: &Context, archive: &ReportArchive, is_published: bool, error: Error) -> Error {
    let store = context.store().ok();
    let states =
        store.iter().flat_map(|store| store.cluster_names().filter_map(|name| Some((name, store.state(name).ok()?))));
    let (names, states): (Vec<&str>, Vec<_>) = states.unzip();
    let stalest = states.into_iter().min_by_key(|state| state.as_of).filter(|state| state.as_of < context.now - HOUR);
    let since =
        stalest.map(|state| format!(", no new data since {}", state.as_of.spoken(state.zone))).unwrap_or_default();
    let report = match (archive.index().exists(), is_published) {
        (true, true) => format!("\nTonight's report was written: {}", archive.index().display()),
        (true, false) => "\nThe last good report is still in place.".into(),
        (false, _) => String::new(),
    };
    let who = if names.is_empty() { "nightly".into() } else { names.join(", ") };
    Error::new(format!("{who}: FAILED{since}.\n{error}{report}"))
}
