use std::path::{Path, PathBuf};

use clap::Args;

use super::args::{At, time_flag};
use super::budget_args::BudgetArgs;
use super::findings::open_and_accepted;
use super::{Context, Outcome, priority_audit, terminal};
use crate::audit::{self, AuditVerdict, adopt, findings, policy_checks};
use crate::engine::data::ClusterData;
use crate::engine::timeline::Timeline;
use crate::fairshare::{exported, shares};
use crate::model::error::{Error, Result};
use crate::model::finding::Finding;
use crate::model::listing::Sshare;
use crate::model::time::Time;
use crate::output::prose;
use crate::output::table::Format;
use crate::policy::formula::snapshot::Snapshot;
use crate::queue::waits::weights::Influences;
use crate::queue::waits::words::weights;
use crate::slurm;
use crate::source::input::Input;
use crate::source::sshare;
use crate::store::readings;

/// Check the figures against sshare, and find flaws in the policy
#[derive(Args)]
#[command(after_help = "\
Exits 1 if a row is a mismatch or, with --policy, if there is any finding.

Examples:
  sfair pull && sfair audit
  sfair audit --sshare monday.txt --at 2026-03-02T09:00
  sfair audit --policy --format csv
  sfair audit --priorities
  sfair audit --adopt")]
pub struct AuditCommand {
    /// A saved listing, best of `sshare -a -l -m -P`, taken at --at [default: run sshare now]
    #[arg(long, value_name = "FILE")]
    sshare: Option<PathBuf>,
    #[command(flatten)]
    at: At,
    /// List only the policy findings, a row for each
    #[arg(long, conflicts_with_all = ["sshare", "adopt", "forget"])]
    policy: bool,
    /// Check jobs' priorities instead: against sprio, and against those stored when recent jobs were submitted
    #[arg(long, conflicts_with_all = ["sshare", "policy", "adopt", "forget"])]
    priorities: bool,
    /// A saved listing, best of `sprio -l`, taken at --at. It implies --priorities [default: run sprio now]
    #[arg(long, value_name = "FILE", conflicts_with_all = ["sshare", "policy", "adopt", "forget"])]
    sprio: Option<PathBuf>,
    /// Keep the listing's usage in the store as the starting point of every later calculation
    #[arg(long)]
    adopt: bool,
    /// Drop the latest adopted reading
    #[arg(long, conflicts_with_all = ["sshare", "adopt", "at"])]
    forget: bool,
    #[command(flatten)]
    budgets: BudgetArgs,
}

/// Runs `sshare`. Do so just before a pull, and the store will hold every job that the listing counts.
pub fn live_listing(cluster: &str) -> Result<Sshare> {
    let text = slurm::output("sshare", &["-a", "-P", "-M", cluster, "-o", sshare::FORMAT])?;
    let taken = Some(Time(chrono::Utc::now().timestamp()));
    Ok(Sshare { taken, ..sshare::parse("sshare's output", &text, cluster)? })
}

/// The listing in `file`, or else a live one. `--at` dates either.
pub fn listing(data: &ClusterData, file: Option<&Path>, at: &At) -> Result<Sshare> {
    let name = &data.cluster.name;
    let at = time_flag("--at", at.at.as_deref(), data.cluster.zone)?;
    let saved = |path: &Path| {
        let input = Input::open(path)?;
        sshare::parse(&input.name.clone(), &input.into_text()?, name)
    };
    let live = || {
        live_listing(name)
            .map_err(|error| error.hint("give a saved listing with --sshare, or use --policy, which needs none"))
    };
    let listing = file.map_or_else(live, saved)?;
    Ok(Sshare { taken: at.or(listing.taken), ..listing })
}

/// Every policy finding at the snapshot's instant.
pub fn policy_findings(
    data: &ClusterData,
    snapshot: &Snapshot,
    influences: Option<&Influences>,
) -> Result<Vec<Finding>> {
    let mut findings: Vec<Finding> = policy_checks::flaws(data, snapshot)?
        .iter()
        .map(|flaw| policy_checks::words::finding(flaw, snapshot.settings))
        .collect();
    findings.extend(
        exported::stale(&data.cluster, snapshot.at, data.max_export_hours).iter().map(exported::words::finding),
    );
    findings.extend(influences.into_iter().flat_map(weights::findings));
    findings.sort_by(|a, b| b.severity.cmp(&a.severity).then_with(|| a.kind().cmp(b.kind())));
    Ok(findings)
}

impl AuditCommand {
    pub fn run(self, context: &Context) -> Result<Outcome> {
        let mut data = context.data()?;
        self.budgets.apply(context, &mut data)?;
        if self.policy {
            self.list_findings(context, &data)
        } else if self.priorities || self.sprio.is_some() {
            priority_audit::run(context, &data, self.sprio.as_deref(), self.at.resolve(&data.cluster)?)
        } else if self.adopt {
            self.adopt(context, &data)
        } else if self.forget {
            forget(context, &data)
        } else {
            self.compare(context, &data)
        }
    }

    fn compare(&self, context: &Context, data: &ClusterData) -> Result<Outcome> {
        let (cluster, listing) = (&data.cluster, listing(data, self.sshare.as_deref(), &self.at)?);
        let at = audit::instant(data, &listing);
        let (timeline, influences) = (Timeline::new(data, &[at], &[])?, Influences::new(data, at)?);
        let snapshot = timeline.snapshot(at);
        let audit = audit::audit(data, &snapshot, &listing)?;
        let (findings, _) = open_and_accepted(context, data, policy_findings(data, &snapshot, influences.as_ref())?);
        terminal::notes(&timeline.notes);
        let caption = format!("{}, against {}", shares::caption(&snapshot), listing.origin);
        context.print(&caption, audit::words::table(&audit, cluster, context.format == Format::Table))?;
        context.comment(&audit::words::commentary(&audit, cluster))?;
        if listing.taken.is_none() && audit.verdict() == AuditVerdict::Mismatch {
            terminal::notes([format!(
                "{} is taken to be from {}. If it is from another time, give that with --at before you trust any cause",
                listing.origin,
                at.spoken(cluster.zone)
            )]);
        }
        if self.sshare.is_none() {
            match priority_audit::summary(context, data) {
                Ok(summary) => summary.map_or(Ok(()), |summary| context.comment(&summary))?,
                Err(error) => terminal::notes([format!("jobs' priorities were not checked: {}", error.cause)]),
            }
        }
        if !findings.is_empty() {
            let heading = "Policy findings (`sfair audit --policy` has a row for each)";
            context.comment(&format!("{heading}\n\n{}", findings::digest(&findings)))?;
        }
        Ok(Outcome::finding_if(audit.verdict() == AuditVerdict::Mismatch))
    }

    fn list_findings(&self, context: &Context, data: &ClusterData) -> Result<Outcome> {
        let at = self.at.resolve(&data.cluster)?;
        let (timeline, influences) = (Timeline::new(data, &[at], &[])?, Influences::new(data, at)?);
        let snapshot = timeline.snapshot(at);
        let (findings, accepted) =
            open_and_accepted(context, data, policy_findings(data, &snapshot, influences.as_ref())?);
        terminal::notes(&timeline.notes);
        terminal::notes(
            snapshot.settings.assumed.then_some("limits and weights were not checked, for want of those settings"),
        );
        let caption = shares::caption(&snapshot);
        if context.format == Format::Table && findings.is_empty() {
            let left_out = findings::left_out(accepted.len(), snapshot.settings);
            terminal::print_text(&prose::wrap(&format!("No policy findings for {caption}{left_out}.")))?;
        } else {
            context.print(&format!("Policy findings for {caption}"), findings::table(&findings, &data.cluster.name))?;
        }
        if context.format == Format::Table && !findings.is_empty() {
            context.comment(&findings::digest(&findings))?;
        }
        Ok(Outcome::finding_if(!findings.is_empty()))
    }

    fn adopt(&self, context: &Context, data: &ClusterData) -> Result<Outcome> {
        let (cluster, listing) = (&data.cluster, listing(data, self.sshare.as_deref(), &self.at)?);
        let at = listing.taken.ok_or_else(|| {
            Error::new(format!("{} does not say when it was taken", listing.origin)).hint("give its time with --at")
        })?;
        let reading = adopt::reading(data, &listing, at)?;
        readings::adopt(&context.lock()?, cluster, &reading)?;
        let mut text = format!(
            "From {} on, usage on {} starts from the figures of {}. To undo it, run `sfair audit --forget`.",
            at.spoken(cluster.zone),
            cluster.name,
            listing.origin
        );
        if at > cluster.as_of {
            text += " The store's data ends before then, so this takes effect with the next pull.";
        }
        terminal::print_text(&prose::wrap(&text)).map(|()| Outcome::Done)
    }
}

fn forget(context: &Context, data: &ClusterData) -> Result<Outcome> {
    let cluster = &data.cluster;
    let at = readings::forget_latest(&context.lock()?, &cluster.name)?
        .ok_or_else(|| Error::new(format!("{} has no adopted reading", cluster.name)))?;
    terminal::print_text(&format!("Dropped the reading of {} for {}.", at.spoken(cluster.zone), cluster.name))?;
    Ok(Outcome::Done)
}
