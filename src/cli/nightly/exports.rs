//! The night's plans: made after the audit, and then applied, or only mailed.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::audit::{self, Audit, UsageCause};
use crate::cli::Context;
use crate::cli::apply::writer;
use crate::cli::plan::configured_source;
use crate::engine::data::ClusterData;
use crate::engine::timeline::Timeline;
use crate::export::apply::PreparedApply;
use crate::export::draft::{Base, DraftPlan};
use crate::export::wanted::ExportRequest;
use crate::export::{self, factors, guards, limits, plan_file};
use crate::model::error::{Error, Result};
use crate::model::listing::Sshare;
use crate::model::plan::PlanKind;
use crate::output::number::counted;
use crate::output::prose::wrap;
use crate::store::lock::Lock;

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
}

/// One cluster, as the night found it.
struct Audited<'a> {
    context: &'a Context,
    lock: &'a Lock,
    data: &'a ClusterData,
    /// `None` where there is no `sshare`.
    listing: Option<&'a Result<Sshare>>,
    audit: Option<Result<Audit>>,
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
            let audit = listing.map(|listing| audit(data, listing.as_ref().map_err(Error::clone)?));
            let cluster = Audited { context, lock, data, listing, audit };
            for &kind in &config.nightly {
                if let Err(error) = exports.export(&cluster, kind, mode) {
                    exports.failures.push(error.at(format!("{name}: cannot export {}", kind.name())));
                }
            }
        }
        exports
    }

    fn export(&mut self, cluster: &Audited, kind: PlanKind, mode: Mode) -> Result<()> {
        let Audited { context, lock, data, .. } = *cluster;
        let (name, mut draft) = (&data.cluster.name, cluster.draft(kind)?);
        let fault = cluster.fault(&draft);
        let objections = guards::objections(&draft.plan, &context.config.export, context.now);
        if mode != Mode::Apply {
            let is_saved = mode == Mode::PlanOnly && fault.is_none();
            let reasons = fault.into_iter().chain(objections);
            draft.warnings.extend(reasons.map(|why| format!("A night that exports would refuse it: {why}.")));
            if !draft.plan.changes.is_empty() {
                let plan = export::words::mailed(&draft);
                self.texts.push(format!("{name}: planned {}, and applied nothing.\n{plan}", kind.name()));
                if is_saved {
                    self.texts.push(format!("Apply:  sfair apply {}", cluster.propose(&draft)?));
                }
            }
            return Ok(());
        }
        if let Some(fault) = fault {
            return Err(Error::new(fault).hint("`sfair audit` shows more"));
        }
        if !objections.is_empty() {
            self.texts.extend((!draft.plan.changes.is_empty()).then(|| export::words::mailed(&draft)));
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
        if made > 0 {
            let (kind, changes) = (kind.name(), counted(made, "change"));
            self.texts.push(format!("{name}: exported {kind}, {changes}.  Undo: sfair rollback {}", path.display()));
            self.texts.extend(export::words::warnings(&draft));
            self.texts.extend(draft.doubts.iter().map(|doubt| wrap(&format!("Note: {doubt}."))));
            self.texts.extend(export::words::conf_advice(&draft.conf));
        }
        Ok(())
    }
}

impl Audited<'_> {
    fn draft(&self, kind: PlanKind) -> Result<DraftPlan> {
        let (config, base) = (&self.context.config.export, Base::new(self.data, None, self.context.now)?);
        let draft = if kind == PlanKind::Limits {
            limits::plan(&base, self.listing.unwrap_or(&Err(Error::new("sshare is not on PATH"))))
        } else {
            let source = configured_source(self.context)?;
            let request = ExportRequest { source, default: config.default, boost: config.boost, funds: &config.funds };
            factors::plan(&base, kind, &request)
        };
        // The mail lists the sheet's faults once, and not again for each plan.
        let is_sheets = |error: &Error| self.data.sheet_fault() == Some(error);
        draft.map_err(|error| if is_sheets(&error) { Error::new("it needs the budget sheet") } else { error })
    }

    /// Says so if the plan rests on a figure that is wrong, or that Slurm would not show.
    fn fault(&self, draft: &DraftPlan) -> Option<String> {
        if draft.plan.kind == PlanKind::Limits && draft.plan.counters_read_at.is_none() {
            match self.listing? {
                Ok(_) => return Some("sshare does not show every account's counter".into()),
                Err(error) => return Some(format!("Slurm's counters could not be read: {}", error.cause)),
            }
        }
        let audit = self.audit.as_ref()?.as_ref().ok().filter(|_| draft.plan.usage_at.is_some())?;
        let mut relevant = audit.clone();
        relevant.rows.retain(|row| casts_doubt(row.cause.as_ref(), draft.reads_raw_usage));
        relevant.matters().then(|| {
            let summary = audit::words::summary(audit);
            format!("it rests on usage that tonight's audit found wrong ({})", summary.trim_end_matches('.'))
        })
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

/// Whether a difference from `sshare` with this cause casts doubt on a plan from raw usage, or else from budgets.
fn casts_doubt(cause: Option<&UsageCause>, reads_raw_usage: bool) -> bool {
    match cause {
        // The data is only old, which `max_age_hours` judges. A factor that follows from another row is judged there.
        Some(UsageCause::StaleStore { .. } | UsageCause::Elsewhere(_)) => false,
        // These concern how Slurm counts, and not which jobs ran. Budgets neither decay nor are reset with Slurm's.
        Some(
            UsageCause::Reset { .. }
            | UsageCause::HalfLife { .. }
            | UsageCause::OlderHistory { .. }
            | UsageCause::Outage(_)
            | UsageCause::Shares { .. }
            | UsageCause::Formula(_),
        ) => reads_raw_usage,
        // A run whose end was lost is charged to its budget up to its time limit, and the mail says so.
        Some(UsageCause::Runaway { .. }) => reads_raw_usage,
        _ => true,
    }
}
