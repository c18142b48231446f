//! The night's plans: made after the audit, and then applied, or only mailed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use crate::audit::{self, Audit};
use crate::cli::Context;
use crate::cli::apply::writer;
use crate::cli::plan::{configured_source, review, unattended_request};
use crate::engine::data::ClusterData;
use crate::engine::timeline::Timeline;
use crate::export::apply::PreparedApply;
use crate::export::draft::{Base, DraftPlan};
use crate::export::limits::StopMethod;
use crate::export::suspect::Suspect;
use crate::export::{audited, factors, guards, limits, live, plan_file, words};
use crate::model::Text;
use crate::model::error::{Error, Result};
use crate::model::listing::Sshare;
use crate::model::plan::PlanKind;
use crate::output::number::counted;
use crate::output::prose::{some_of, wrap};
use crate::report::mail::tagged;
use crate::store::lock::Lock;

/// The mail gives this many reasons for holding accounts back.
const MOST_REASONS: usize = 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Apply,
    /// Each plan is saved and mailed.
    PlanOnly,
    /// Each plan is only printed.
    DryRun,
}

/// What came of the plans that `[export]` names.
#[derive(Default)]
pub struct Exports {
    /// For the mail: what was changed, or would be.
    pub texts: Vec<String>,
    pub failures: Vec<Error>,
    /// An apply has begun, so the journal is no longer the one that the clusters were loaded with.
    pub has_applied: bool,
    /// By cluster, where some rows of the budget sheet look like a mistake.
    pub suspect_sheets: BTreeMap<String, SuspectSheet>,
    /// By cluster: how many accounts wait for an administrator, for any reason.
    pub held: BTreeMap<String, usize>,
}

pub struct SuspectSheet {
    /// Those whose rows look like a mistake.
    pub accounts: BTreeSet<Text>,
    /// The cluster's data, with the accepted rows in their place.
    pub trusted: ClusterData,
}

/// One cluster, as the night found it.
struct Audited<'a> {
    context: &'a Context,
    lock: &'a Lock,
    mode: Mode,
    data: &'a ClusterData,
    /// `None` where there is no `sshare`.
    listing: Option<&'a Result<Sshare>>,
    audit: Option<Audit>,
    is_safe: bool,
}

impl Exports {
    /// `listings` has each cluster's `sshare` from just before the pull.
    pub fn run(
        context: &Context,
        lock: &Lock,
        mode: Mode,
        clusters: &[ClusterData],
        listings: &BTreeMap<String, Option<Result<Sshare>>>,
    ) -> Self {
        let (config, mut exports) = (&context.config.export, Self::default());
        for data in clusters.iter().filter(|_| !config.nightly.is_empty()) {
            let name = &data.cluster.name;
            let named: Result<Vec<_>> = config.clusters.iter().map(|it| data.store.choose_cluster(Some(it))).collect();
            match named {
                Err(error) => return Self { failures: vec![error.at("export.clusters")], ..exports },
                Ok(named) if !named.is_empty() && !named.contains(&name.as_str()) => continue,
                Ok(_) => {}
            }
            let listing = listings.get(name).and_then(Option::as_ref);
            // The report says so if the audit cannot be made.
            let audit = listing.and_then(|listing| audit(data, listing.as_ref().ok()?).ok());
            let is_safe =
                config.nightly.contains(&PlanKind::Limits) && live::is_safe(name, &data.cluster.settings.last().value);
            if let Err(error) = exports.export_all(&Audited { context, lock, mode, data, listing, audit, is_safe }) {
                exports.failures.push(error.at(format!("{name}: cannot export")));
            }
        }
        exports
    }

    /// An account with suspect rows is exported from its accepted ones, so it goes on following usage and the calendar.
    fn export_all(&mut self, cluster: &Audited) -> Result<()> {
        let Audited { context, data, .. } = *cluster;
        let (name, config, review) = (&data.cluster.name, &context.config.export, review(context, data)?);
        let suspects = review.as_ref().map(|review| review.suspects(data.cluster.as_of, config.max_edited_percent()));
        let suspects = suspects.transpose()?.unwrap_or_default();
        let trusted = review.map_or_else(|| data.clone(), |review| review.trusted(&suspects));
        if !suspects.is_empty() {
            let accounts = suspects.iter().map(|it| it.account.clone()).collect();
            self.suspect_sheets.insert(name.clone(), SuspectSheet { accounts, trusted: trusted.clone() });
        }
        let (mut held, mut proposals) = (suspects.clone(), Vec::new());
        for &kind in &config.nightly {
            let exported = self.export(cluster, &trusted, kind).and_then(|left_out| {
                let is_waiting = !suspects.is_empty() || !left_out.is_empty();
                held.extend(left_out);
                proposals.extend(if is_waiting { cluster.propose_all(kind, &suspects)? } else { None });
                Ok(())
            });
            self.failures
                .extend(exported.err().map(|error| error.at(format!("{name}: cannot export {}", kind.name()))));
        }
        let accounts: BTreeSet<String> = held.iter().map(|it| it.account.to_string()).collect();
        self.held.insert(name.clone(), accounts.len());
        if !accounts.is_empty() {
            let waits = if accounts.len() == 1 { "waits" } else { "wait" };
            self.texts.push(wrap(&format!("{name}: {} {waits} for you.", some_of(&Vec::from_iter(accounts), ", "))));
            let mut told = BTreeSet::new();
            let reasons = held.iter().filter(|it| told.insert(&it.why)).take(MOST_REASONS);
            self.texts.extend(reasons.map(|it| tagged("HELD", &it.why)));
            self.texts.extend(proposals.iter().map(|path| format!("{:8}If that is right: sfair apply {path}", "")));
        }
        Ok(())
    }

    /// Gives the accounts that were left out of the plan.
    fn export(&mut self, cluster: &Audited, trusted: &ClusterData, kind: PlanKind) -> Result<Vec<Suspect>> {
        let Audited { context, lock, mode, data, .. } = *cluster;
        let (name, base) = (&data.cluster.name, Base::new(trusted, None, context.now)?);
        let mut draft = cluster.draft(&base, kind)?;
        let mut fault = cluster.fault(&draft);
        // An edit stays an edit until someone has seen whom it stops.
        if let Some(last) = base.last_plan(kind).filter(|_| kind == PlanKind::Limits && !draft.doubtful.is_empty()) {
            draft.plan.recipe = last.recipe.clone();
        }
        let mut held = [std::mem::take(&mut draft.unknown), std::mem::take(&mut draft.doubtful)].concat();
        if kind == PlanKind::Shares {
            // Shares are solved together, so no account can be left out.
            fault = fault.or(held.pop().map(|it| it.why));
            held.clear();
        }
        let accounts: BTreeSet<&Text> = held.iter().map(|it| &it.account).collect();
        draft.leave_out(|change| accounts.contains(&change.account));
        if let Some(audit) = cluster.audit.as_ref().filter(|_| !draft.reads_raw_usage) {
            held.extend(audited::leave_out_doubted(audit, &base, &mut draft)?);
        }
        let objections = guards::objections(&draft.plan, &context.config.export, cluster.is_safe, context.now);
        if mode != Mode::Apply {
            let is_saved = mode == Mode::PlanOnly && fault.is_none();
            let reasons = fault.into_iter().chain(objections);
            draft.warnings.extend(reasons.map(|why| format!("A night that exports would refuse it: {why}.")));
            if !draft.plan.changes.is_empty() {
                let plan = words::mailed(&draft);
                self.texts.push(format!("{name}: planned {}, and applied nothing.\n{plan}", kind.name()));
                if is_saved {
                    self.texts.push(format!("Apply:  sfair apply {}", cluster.propose(&draft)?));
                }
            }
            return Ok(held);
        }
        if let Some(fault) = fault {
            return Err(Error::new(fault).hint("`sfair audit` shows more"));
        }
        if !objections.is_empty() {
            self.texts.extend((!draft.plan.changes.is_empty()).then(|| words::mailed(&draft)));
            let hint = format!("if the plan is right, run `sfair apply {}`", cluster.propose(&draft)?);
            return Err(Error::new(objections.join("; ")).hint(hint));
        }
        let checked = PreparedApply::check(writer(context, lock, &data.store, name)?, &draft.plan)?;
        let path = cluster.plan_path(kind, "plan");
        if !checked.due.is_empty() {
            plan_file::write(&path, &draft.plan, context.readers()?)?;
        }
        self.has_applied = true;
        let made = checked.run()?;
        // What an earlier night proposed is out of date.
        let _ = std::fs::remove_file(cluster.plan_path(kind, "proposed.plan"));
        if made > 0 {
            let (kind, changes) = (kind.name(), counted(made, "change"));
            self.texts.push(format!("{name}: exported {kind}, {changes}.  Undo: sfair rollback {}", path.display()));
            self.texts.extend(words::holds(&draft));
            self.texts.extend(words::warnings(&draft));
            self.texts.extend(draft.doubts.iter().map(|doubt| wrap(&format!("Note: {doubt}."))));
            self.texts.extend(words::conf_advice(&draft.conf));
        }
        Ok(held)
    }
}

impl Audited<'_> {
    fn draft(&self, base: &Base, kind: PlanKind) -> Result<DraftPlan> {
        let draft = if kind == PlanKind::Limits {
            let method = StopMethod::new(self.is_safe, self.context.config.export.kill_jobs);
            limits::plan(base, self.listing.unwrap_or(&Err(Error::new("sshare is not on PATH"))), method)
        } else {
            factors::plan(base, kind, &unattended_request(self.context, configured_source(self.context)?))
        };
        // The mail lists the sheet's faults once, and not again for each plan.
        let is_sheets = |error: &Error| self.data.sheet_fault() == Some(error);
        draft.map_err(|error| if is_sheets(&error) { Error::new("it needs the budget sheet") } else { error })
    }

    /// Says so if the whole plan rests on a figure that is wrong, or that Slurm would not show.
    fn fault(&self, draft: &DraftPlan) -> Option<String> {
        if draft.plan.counters_read_at.is_none() && draft.rows.iter().any(|row| row.counter_hours.is_some()) {
            match self.listing? {
                Ok(_) => return Some("sshare does not show every account's counter".into()),
                Err(error) => return Some(format!("Slurm's counters could not be read: {}", error.cause)),
            }
        }
        audited::fault(self.audit.as_ref()?, draft)
    }

    /// Saves the plan that takes tonight's inputs as they are, if it would change or accept anything.
    fn propose_all(&self, kind: PlanKind, suspects: &[Suspect]) -> Result<Option<String>> {
        if self.mode != Mode::Apply || self.data.sheet_fault().is_some() {
            return Ok(None);
        }
        let mut draft = self.draft(&Base::new(self.data, None, self.context.now)?, kind)?;
        let unknown: BTreeSet<Text> = draft.unknown.iter().map(|it| it.account.clone()).collect();
        draft.leave_out(|change| unknown.contains(&change.account));
        draft.suspect(suspects);
        (!draft.plan.changes.is_empty() || !draft.plan.accepts.is_empty()).then(|| self.propose(&draft)).transpose()
    }

    fn plan_path(&self, kind: PlanKind, ending: &str) -> PathBuf {
        self.lock.root().join(format!("{}-{}.{ending}", self.data.cluster.name, kind.name()))
    }

    /// Saves a plan for an administrator to apply, beside the last one that a night applied. Gives its path for a shell.
    fn propose(&self, draft: &DraftPlan) -> Result<String> {
        let path = self.plan_path(draft.plan.kind, "proposed.plan");
        plan_file::write(&path, &draft.plan, self.context.readers()?)?;
        Ok(shlex::try_quote(&path.to_string_lossy()).unwrap_or_default().into_owned())
    }
}

fn audit(data: &ClusterData, listing: &Sshare) -> Result<Audit> {
    let at = audit::instant(data, listing);
    audit::audit(data, &Timeline::new(data, &[at], &[])?.snapshot(at), listing)
}
