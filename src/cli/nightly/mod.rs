//! `sfair nightly`: the one command that cron runs.

mod report_archive;
mod thresholds;

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::Args;

use self::report_archive::ReportArchive;
use self::thresholds::Memory;
use super::args::time_flag;
use super::audit::live_listing;
use super::budget_args::BudgetArgs;
use super::pull::Pull;
use super::report::{Report, folder_of};
use super::{Context, Outcome, apply, me, terminal};
use crate::analysis::report::Dossier;
use crate::analysis::report::news::Summary;
use crate::analysis::report::origin::Origin;
use crate::model::error::{Context as _, Error, Result};
use crate::model::listing::Sshare;
use crate::model::time::{DAY, HOUR, Time};
use crate::render::mail::{self, Event, Night};
use crate::render::metrics::{self, Metrics};
use crate::render::report::{self, INDEX, SUMMARY};
use crate::slurm;
use crate::store::lock::Lock;
use crate::store::nights::Nights;
use crate::store::{Store, safe_write};

/// Pull, audit and report; print only what is new, for cron to mail
#[derive(Args)]
#[command(after_help = "\
Exits 0 whatever it finds, and 2 if the night failed; the last good report then stays in place.
The [nightly] section of the config file has further settings.

Example:
  15 2 * * *  sfair --config /etc/sfair/sfair.toml nightly --out /var/www/sfair")]
pub struct Nightly {
    /// Where latest/, the dated reports and sfair.prom go [default: `out` under [nightly] in the config file]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Use the store as it is, for a site that fills it with `sfair import`
    #[arg(long, conflicts_with_all = ["db", "full"])]
    no_pull: bool,
    #[command(flatten)]
    pull: Pull,
    #[command(flatten)]
    budgets: BudgetArgs,
}

/// What `listing` gave for each cluster.
type Listings = BTreeMap<String, Option<Result<Sshare>>>;
/// By cluster.
type Events = BTreeMap<String, Vec<Event>>;

impl Nightly {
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
        let lock = Lock::acquire(&context.store_path).map_err(|error| failure(context, &archive, error))?;
        let mut nights = Nights::read(&lock).map_err(|error| failure(context, &archive, error))?;
        let mut metrics = Metrics::default();
        let night = self.night(context, &lock, &archive, &mut nights, &mut metrics);

        if std::mem::replace(&mut nights.is_failing, night.is_err()) && night.is_ok() {
            terminal::print_text("The nightly job works again.")?;
        }
        nights.last_success = if night.is_ok() { Some(context.now) } else { nights.last_success };
        let has_store = Store::open_if_present(lock.root()).is_ok_and(|store| store.is_some());
        let remembered = if has_store { nights.write(&lock) } else { Ok(()) };
        let measured = write_metrics(&archive, metrics, &nights, context.now);
        night.and(remembered).and(measured).map(|()| Outcome::Done).map_err(|error| failure(context, &archive, error))
    }

    fn night(
        &mut self,
        context: &Context,
        lock: &Lock,
        archive: &ReportArchive,
        nights: &mut Nights<Summary>,
        metrics: &mut Metrics,
    ) -> Result<()> {
        let before = Store::open_if_present(lock.root())?;
        // Asked before the pull, sshare counts no job that the store will lack.
        let ask = |store: &Store| store.cluster_names().map(|name| (name.to_owned(), listing(store, name))).collect();
        let listings: Listings = before.as_ref().map(ask).unwrap_or_default();
        let events = self.pull(context, lock, before.as_ref())?;

        // A refused export fails the night, but only after the report that helps to see why.
        let exported = apply::nightly(context, lock, &self.budgets);
        let reported = self.report(context, listings, events, archive, nights, metrics);
        exported?.iter().try_for_each(|line| terminal::print_text(line)).and(reported)
    }

    fn report(
        &self,
        context: &Context,
        mut listings: Listings,
        mut events: Events,
        archive: &ReportArchive,
        nights: &mut Nights<Summary>,
        metrics: &mut Metrics,
    ) -> Result<()> {
        let mut clusters = context.all_data(&context.store()?)?;
        self.budgets.apply_to_all(context, &mut clusters)?;
        let staging = archive.stage()?;
        let report = Report { out: staging.clone(), ..Report::default() };
        let mut dossiers = Vec::new();
        for data in &clusters {
            let name = &data.cluster.name;
            let listing = listings.remove(name).unwrap_or_else(|| listing(&data.store, name));
            dossiers.push(report.gather(
                context,
                data,
                listing,
                &folder_of(&archive.latest(), name, clusters.len()),
            )?);
        }
        report.write(context, &dossiers)?;
        archive.publish(&staging, context.now)?;
        archive.prune(context.config.nightly.keep_days, context.now);
        dossiers.iter().for_each(|dossier| metrics.add_cluster(dossier, context.now));

        // Nothing may fail between telling an owner and remembering it, or they would be told every night.
        let latest = std::path::absolute(archive.latest()).context(|| "cannot find the working folder")?;
        let mut memory = Memory::new(&mut nights.thresholds);
        for dossier in &dossiers {
            let name = &dossier.summary.cluster;
            let folder = folder_of(&latest, name, clusters.len());
            let told = memory.tell(&context.config.nightly, &dossier.report.statement, &folder);
            events.entry(name.clone()).or_default().extend(told);
        }
        memory.finish();
        for data in &clusters {
            let name = &data.cluster.name;
            // Users without an account on this host are no news after the first night.
            let strangers = me::write_configured(context, data)?.filter(|_| !nights.told.contains_key(name));
            events.entry(name.clone()).or_default().extend(strangers.map(Event::note));
        }
        dossiers
            .iter()
            .try_for_each(|dossier| tell(context, archive, dossier, &events[&dossier.summary.cluster], nights))
    }

    /// Once a week the pull is a full one, since no indexed query finds every change.
    fn pull(&mut self, context: &Context, lock: &Lock, before: Option<&Store>) -> Result<Events> {
        if self.no_pull {
            return Ok(Events::new());
        }
        // Half a day early, so that a job at the same hour each night keeps its weekday.
        let due = i64::from(context.config.nightly.full_every_days) * DAY - 12 * HOUR;
        for (store, name) in before.iter().flat_map(|store| store.cluster_names().map(move |name| (store, name))) {
            let state = store.state(name)?;
            let tonight = time_flag("--as-of", self.pull.ingest.as_of.as_deref(), state.zone)?.unwrap_or(context.now);
            // A cluster that pulls no longer reach would otherwise make every pull a full one.
            let is_pulled = store
                .cluster_names()
                .all(|other| store.state(other).is_ok_and(|other| other.as_of - state.as_of < due));
            self.pull.full |= is_pulled && state.last_full_read.is_some_and(|last| tonight - last >= due);
        }
        let merged = self.pull.pull(context, lock)?.into_iter().flat_map(|written| written.clusters);
        // What sfair has to assume is left to the report, which says it every night.
        Ok(merged.map(|merged| (merged.cluster, merged.notes.into_iter().map(Event::note).collect())).collect())
    }
}

/// `None` where Slurm's commands are not at hand, or the cluster is not Slurm's.
fn listing(store: &Store, cluster: &str) -> Option<Result<Sshare>> {
    let is_slurms = || matches!(Origin::of(store, cluster), Ok(Origin::Slurm));
    (slurm::is_installed("sshare") && is_slurms()).then(|| live_listing(cluster))
}

fn tell(
    context: &Context,
    archive: &ReportArchive,
    dossier: &Dossier,
    events: &[Event],
    nights: &mut Nights<Summary>,
) -> Result<()> {
    let (summary, index) = (&dossier.summary, archive.latest().join(INDEX));
    let night = Night {
        cluster: dossier.report.snapshot.cluster,
        findings: &dossier.findings,
        summary,
        told: nights.told.get(&summary.cluster),
        events,
        trust: &report::trust(dossier),
        address: &context.config.nightly.url.clone().unwrap_or_else(|| index.display().to_string()),
    };
    mail::mail(&night).map_or(Ok(()), |mail| terminal::print_text(&mail))?;
    nights.told.insert(summary.cluster.clone(), Summary { factors: BTreeMap::new(), ..summary.clone() });
    Ok(())
}

/// After a night that made no report, the clusters keep their last figures.
fn write_metrics(archive: &ReportArchive, mut metrics: Metrics, nights: &Nights<Summary>, now: Time) -> Result<()> {
    let earlier = if metrics.text().is_empty() {
        std::fs::read_to_string(archive.metrics()).unwrap_or_default()
    } else {
        String::new()
    };
    metrics.add_run(now, !nights.is_failing, nights.last_success);
    archive.create()?;
    safe_write::replace(&archive.metrics(), (metrics::carried_over(&earlier, now) + &metrics.text()).as_bytes())
}

fn failure(context: &Context, archive: &ReportArchive, error: Error) -> Error {
    let store = context.store().ok();
    let states =
        store.iter().flat_map(|store| store.cluster_names().filter_map(|name| Some((name, store.state(name).ok()?))));
    let (names, states): (Vec<&str>, Vec<_>) = states.unzip();
    let stalest = states.into_iter().min_by_key(|state| state.as_of).filter(|state| state.as_of < context.now);
    let since =
        stalest.map(|state| format!(", no new data since {}", state.as_of.spoken(state.zone))).unwrap_or_default();
    let report = if archive.latest().exists() { "\nThe last good report is still in place." } else { "" };
    let who = if names.is_empty() { "nightly".into() } else { names.join(", ") };
    Error { cause: format!("{who}: FAILED{since}.\n{}{report}", error.cause), ..error }
}
