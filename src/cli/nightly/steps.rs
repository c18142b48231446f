//! The steps of a night, in their order: pull, audit and export, close, report, tell.

use std::collections::BTreeMap;

use super::exports::{Exports, Mode};
use super::report_archive::ReportArchive;
use super::thresholds::Thresholds;
use super::{NightlyCommand, Progress, statements};
use crate::budgets::balances::Balances;
use crate::cli::args::time_flag;
use crate::cli::audit::live_listing;
use crate::cli::report::{ReportCommand, folder_of, write_cluster};
use crate::cli::statement::delivery;
use crate::cli::{Context, budgets, me, terminal};
use crate::engine::data::ClusterData;
use crate::model::Text;
use crate::model::error::{Error, ErrorContext, Result};
use crate::model::finding::Finding;
use crate::model::listing::Sshare;
use crate::model::time::{DAY, HOUR};
use crate::report::mail::{self, MailEvent, Night};
use crate::report::metrics::Metrics;
use crate::report::news::Summary;
use crate::report::origin::Origin;
use crate::report::{CheckedReport, pages};
use crate::slurm;
use crate::store::Store;
use crate::store::lock::Lock;
use crate::store::nights::Nights;

/// The key of the finding that our figures differ from `sshare`'s.
const MISMATCH: &str = "sshare-mismatch";

/// What `listing` gave for each cluster.
type Listings = BTreeMap<String, Option<Result<Sshare>>>;
/// By cluster.
type Events = BTreeMap<String, Vec<MailEvent>>;

/// What the rest of the night needs of a cluster's report.
struct Reported {
    statement: Balances,
    findings: Vec<Finding>,
    summary: Summary,
    is_audited: bool,
    trust: String,
}

impl Reported {
    fn of(checked: CheckedReport) -> Self {
        let (trust, mut statement) = (pages::trust(&checked), checked.report.balances);
        statement.balances.iter_mut().for_each(|balance| balance.burn_down = Vec::new());
        let summary = Summary { factors: BTreeMap::new(), ..checked.summary };
        Self { statement, findings: checked.findings, summary, is_audited: checked.audit.is_some(), trust }
    }
}

impl NightlyCommand {
    pub(super) fn night(
        &mut self,
        context: &Context,
        lock: &Lock,
        archive: &ReportArchive,
        nights: &mut Nights<Summary>,
        progress: &mut Progress,
    ) -> Result<()> {
        let before = Store::open_if_present(lock.root())?;
        // sshare is asked before the pull, so that it counts no job that the store will lack.
        let ask = |store: &Store| store.cluster_names().map(|name| (name.to_owned(), listing(store, name))).collect();
        let mut listings: Listings = before.as_ref().map(ask).unwrap_or_default();
        let mut events = self.pull(context, lock, before.as_ref())?;
        let mut clusters = self.clusters(context)?;
        for data in &clusters {
            let name = &data.cluster.name;
            listings.entry(name.clone()).or_insert_with(|| listing(&data.store, name));
        }

        // From here on, a failure stops only what depends on it. The report is written, since it helps to see why.
        let mut failures = sheet_faults(&clusters);
        let mode = match (self.dry_run, self.plan_only || context.config.export.plan_only) {
            (true, _) => Mode::DryRun,
            (false, true) => Mode::PlanOnly,
            (false, false) => Mode::Apply,
        };
        let mut exports = Exports::run(context, lock, mode, &clusters, &listings);
        failures.append(&mut exports.failures);
        if exports.has_applied {
            clusters = self.clusters(context).unwrap_or(clusters);
        }
        // No month is closed from rows that look like a mistake, and no owner is told of them.
        let is_suspect = |cluster: &str, account: &Text| {
            exports.suspect_sheets.get(cluster).is_some_and(|sheet| sheet.accounts.contains(account))
        };
        for data in clusters.iter().filter(|data| !exports.suspect_sheets.contains_key(&data.cluster.name)) {
            let events = events.entry(data.cluster.name.clone()).or_default();
            failures.extend(statements::run(context, (!self.dry_run).then_some(lock), &clusters, data, events).err());
        }
        // The pages and the mail show the budgets that are in force.
        for data in &mut clusters {
            if let Some(sheet) = exports.suspect_sheets.get(&data.cluster.name) {
                data.budgets.sheet.clone_from(&sheet.trusted.budgets.sheet);
            }
        }
        let mut reported = self.report(context, &clusters, listings, archive, progress);
        for Balances { cluster, balances, .. } in reported.iter_mut().flatten().map(|reported| &mut reported.statement)
        {
            balances.retain(|balance| !is_suspect(cluster, &balance.account));
        }
        if let Some(metrics) = &mut progress.metrics {
            exports.held.iter().for_each(|(cluster, &count)| metrics.add_held_accounts(cluster, count));
        }
        let told = reported.and_then(|reported| {
            self.tell(context, (!self.dry_run).then_some(lock), &clusters, &reported, events, archive, nights)
        });
        failures.extend(told.err());
        failures.extend(exports.texts.iter().try_for_each(|text| terminal::print_text(text)).err());
        if progress.metrics.is_some() && !archive.index().exists() {
            failures.push(archive.vanished());
        }
        if self.dry_run {
            terminal::print_text("This was a dry run: nothing was exported, published or remembered.")?;
        }
        let causes: Vec<String> = failures.iter().map(Error::to_string).collect();
        if causes.is_empty() { Ok(()) } else { Err(Error::new(causes.join("\n"))) }
    }

    /// A sheet that cannot be used stays in the data as its fault, as the config file's does.
    fn clusters(&self, context: &Context) -> Result<Vec<ClusterData>> {
        let mut clusters = context.all_data(&context.store()?)?;
        if let Err(fault) = self.budgets.apply_to_all(context, &mut clusters) {
            clusters.iter_mut().for_each(|data| data.budgets.sheet = Some(Err(fault.clone())));
        }
        Ok(clusters)
    }

    /// Makes and publishes the report. It takes one cluster at a time, so that memory does not grow with their number.
    fn report(
        &self,
        context: &Context,
        clusters: &[ClusterData],
        mut listings: Listings,
        archive: &ReportArchive,
        progress: &mut Progress,
    ) -> Result<Vec<Reported>> {
        let readers = context.readers()?;
        let staging = (!self.dry_run).then(|| archive.stage(readers)).transpose()?;
        let (mut reported, mut metrics) = (Vec::new(), Metrics::default());
        for data in clusters {
            let name = &data.cluster.name;
            let previous = folder_of(&archive.latest(), name, clusters.len());
            let checked = ReportCommand::default().gather(context, data, listings.remove(name).flatten(), &previous)?;
            if let Some(staging) = &staging {
                write_cluster(context, &checked, &folder_of(staging, name, clusters.len()))?;
            }
            metrics.add_cluster(&checked, context.now);
            reported.push(Reported::of(checked));
        }
        if let Some(staging) = staging {
            let names: Vec<String> = clusters.iter().map(|data| data.cluster.name.clone()).collect();
            ReportCommand { out: staging.clone(), ..ReportCommand::default() }.write_index(
                context,
                &names,
                names.len(),
            )?;
            archive.publish(&staging, context.now)?;
            archive.prune(&context.config.nightly, context.now, readers);
            progress.metrics = Some(metrics);
        }
        Ok(reported)
    }

    /// Tells budgets' owners, writes the users' own files, and prints the mail.
    #[allow(clippy::too_many_arguments)]
    fn tell(
        &self,
        context: &Context,
        lock: Option<&Lock>,
        clusters: &[ClusterData],
        reported: &[Reported],
        mut events: Events,
        archive: &ReportArchive,
        nights: &mut Nights<Summary>,
    ) -> Result<()> {
        let latest = std::path::absolute(archive.latest()).context(|| "cannot find the working folder")?;
        let contacts = delivery::contacts(context, clusters).map(|found| found.unwrap_or_default().0);
        let mut memory = Thresholds::new(context, lock, nights, self.silent_thresholds);
        for (data, reported) in clusters.iter().zip(reported).filter(|(data, _)| data.sheet_fault().is_none()) {
            // Without their addresses, owners are told on a later night.
            let (name, Ok(contacts)) = (&data.cluster.name, &contacts) else { break };
            let told = memory.tell(&reported.statement, &folder_of(&latest, name, clusters.len()), contacts)?;
            events.entry(name.clone()).or_default().extend(told);
        }
        memory.finish();

        let mut written = contacts.map(drop);
        for (data, reported) in clusters.iter().zip(reported) {
            let name = &data.cluster.name;
            let mut events = events.remove(name).unwrap_or_default();
            match if self.dry_run { Ok(None) } else { me::write_configured(context, data) } {
                // Users without an account on this host are no news after the first night.
                Ok(strangers) => {
                    events.extend(strangers.filter(|_| !nights.told.contains_key(name)).map(MailEvent::note))
                }
                Err(error) => written = Err(error),
            }
            let ondemand = context.config.nightly.ondemand.as_ref();
            if let Some(path) = ondemand.filter(|_| !self.dry_run && data.sheet_fault().is_none()) {
                let all = data.store.cluster_names().count();
                written = written.and(budgets::write_ondemand(context, data, &reported.statement, path, all).map(drop));
            }
            print_mail(context, archive, data, reported, &events, nights)?;
        }
        written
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
        Ok(merged.map(|merged| (merged.cluster, merged.notes.into_iter().map(MailEvent::note).collect())).collect())
    }
}

/// `None` where Slurm's commands are not at hand, or the cluster is not Slurm's.
fn listing(store: &Store, cluster: &str) -> Option<Result<Sshare>> {
    let is_slurms = || matches!(Origin::of(store, cluster), Ok(Origin::Slurm));
    (slurm::is_installed("sshare") && is_slurms()).then(|| live_listing(cluster))
}

/// Each different fault once: the clusters usually share a sheet.
fn sheet_faults(clusters: &[ClusterData]) -> Vec<Error> {
    let mut faults: Vec<&Error> = clusters.iter().filter_map(ClusterData::sheet_fault).collect();
    faults.dedup();
    let opening = "The budget sheet cannot be used, so no owner was told, and exports rest on the last accepted budgets if there are any:";
    faults.into_iter().map(|fault| Error::new(format!("{opening}\n{fault}"))).collect()
}

fn print_mail(
    context: &Context,
    archive: &ReportArchive,
    data: &ClusterData,
    reported: &Reported,
    events: &[MailEvent],
    nights: &mut Nights<Summary>,
) -> Result<()> {
    let mut summary = reported.summary.clone();
    let told = nights.told.get(&summary.cluster);
    // A finding has not cleared merely because sshare or the budget sheet could not be read tonight.
    let is_unchecked = |key: &str| if key == MISMATCH { !reported.is_audited } else { data.sheet_fault().is_some() };
    for (key, open) in told.iter().flat_map(|told| &told.findings).filter(|(key, _)| is_unchecked(key)) {
        summary.findings.entry(key.clone()).or_insert_with(|| open.clone());
    }
    let night = Night {
        cluster: &data.cluster,
        findings: &reported.findings,
        summary: &summary,
        told,
        events,
        trust: &reported.trust,
        address: &context.config.nightly.url.clone().unwrap_or_else(|| archive.index().display().to_string()),
    };
    mail::mail(&night).map_or(Ok(()), |mail| terminal::print_text(&mail))?;
    nights.told.insert(summary.cluster.clone(), summary);
    Ok(())
}
