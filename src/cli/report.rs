use std::io::{BufWriter, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use clap::Args;

use super::args::{At, Span, create_folder};
use super::audit::{listing, policy_findings};
use super::budget_args::BudgetArgs;
use super::findings::open_and_accepted;
use super::guarantees::GuaranteeArgs;
use super::{Context, Outcome, statement, terminal};
use crate::engine::data::ClusterData;
use crate::engine::timeline::Timeline;
use crate::export::unbudgeted;
use crate::model::error::{Error, ErrorContext, Result};
use crate::model::listing::Sshare;
use crate::model::time::{Period, Time, Window};
use crate::output::table::{Format, Table};
use crate::queue::limits::words::pending;
use crate::report::bills::Bills;
use crate::report::news::{self, Summary};
pub use crate::report::pages::folder_of;
use crate::report::pages::{self, INDEX, SUMMARY, WriteFile};
use crate::report::{self, CheckedReport, ReportScope};
use crate::store::readers::Readers;
use crate::store::version::refuse_newer;
use crate::{audit, budgets};

/// Write the HTML report, with a page for each account's leader
#[derive(Args, Default)]
#[command(after_help = "Examples:
  sfair report --out /var/www/sfair
  sfair report --out 2025 --from 2025-01-01 --to 2026-01-01 --depth 2
  sfair report --out march --at 2026-03-31T23:55 --formulas budget,capacity-to-date")]
pub struct ReportCommand {
    /// The folder to write to; index.html is its front page
    #[arg(long, value_name = "DIR")]
    pub out: PathBuf,
    #[command(flatten)]
    pub at: At,
    #[command(flatten)]
    pub span: Span,
    /// The steps in which the period is shown [default: as fits its length]
    #[arg(long, value_enum, value_name = "STEP", ignore_case = true)]
    pub by: Option<GrainFlag>,
    /// How many levels of the tree the period's usage is divided by [default: the first with several accounts]
    #[arg(long, value_name = "N")]
    pub depth: Option<NonZeroUsize>,
    /// The formulas to set beside Slurm's [default: budget, budget-exp, capacity and the config file's]
    #[arg(long, value_delimiter = ',', value_name = "F,G")]
    pub formulas: Vec<String>,
    /// Audit against this saved sshare listing, taken at --at
    #[arg(long, value_name = "FILE")]
    pub sshare: Option<PathBuf>,
    #[command(flatten)]
    pub budgets: BudgetArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum GrainFlag {
    Day,
    Week,
    Month,
    Year,
}

impl ReportCommand {
    pub fn run(self, context: &Context) -> Result<Outcome> {
        let mut clusters =
            if self.sshare.is_some() { vec![context.data()?] } else { context.all_data(&context.store()?)? };
        self.budgets.apply_to_all(context, &mut clusters)?;
        let stored = clusters.len();
        let outside: Vec<Option<String>> =
            clusters.iter().map(|data| self.outside_note(data)).collect::<Result<_>>()?;
        if !outside.is_empty() && outside.iter().all(Option::is_some) {
            return Err(Error::new(outside.into_iter().flatten().collect::<Vec<_>>().join("\n"))
                .hint("choose a period with --from and --to, or --month, that meets them"));
        }
        terminal::notes(outside.iter().flatten());
        let mut is_covered = outside.iter().map(Option::is_none);
        clusters.retain(|_| is_covered.next() == Some(true));
        // One cluster at a time, so that memory does not grow with their number.
        for data in &clusters {
            let listing = self.sshare.as_deref().map(|path| listing(data, Some(path), &self.at)).transpose()?;
            let folder = folder_of(&self.out, &data.cluster.name, stored);
            write_cluster(context, &self.gather(context, data, listing.map(Ok), &folder)?, &folder)?;
            terminal::notes(data.sheet_fault_note());
        }
        self.write_index(context, &clusters.iter().map(|data| data.cluster.name.clone()).collect::<Vec<_>>(), stored)?;
        let index = self.out.join(INDEX).display().to_string();
        if context.format == Format::Table {
            terminal::print_text(&index)?;
        } else {
            let table = Table::of(&clusters).data("cluster", |data| &data.cluster.name).data("index", |_| &index);
            context.print("", table.build())?;
        }
        Ok(Outcome::Done)
    }

    fn scope(&self, data: &ClusterData) -> Result<ReportScope> {
        let (cluster, mut at) = (&data.cluster, self.at.resolve(&data.cluster)?);
        if self.at.at.is_some() && (self.span.to.is_some() || self.span.month.is_some()) {
            return Err(Error::new("--at and the period both say when the report ends").hint("leave out --at"));
        }
        let first_day = Period::Day.around(data.extent().from, cluster.zone).from;
        let period =
            self.span.is_given().then(|| self.span.resolve(cluster.zone, Window::new(first_day, at))).transpose()?;
        if let Some(period) = period.filter(|_| self.at.at.is_none()) {
            at = ReportScope::closing_instant(period, at, cluster.zone);
        }
        let grain = self.by.map(|step| [Period::Day, Period::IsoWeek, Period::Month, Period::Year][step as usize]);
        Ok(ReportScope { at, period, grain, depth: self.depth.map(NonZeroUsize::get) })
    }

    /// Says so if the store has nothing on the period.
    fn outside_note(&self, data: &ClusterData) -> Result<Option<String>> {
        let stored = Window::new(Time::DAWN, data.cluster.as_of);
        Ok(self.scope(data)?.period.and_then(|period| data.outside_note(period.clip(stored))))
    }

    /// Works out one cluster's report. `previous` is the folder of the report to compare with.
    /// A `listing` that could not be had, or not be used, becomes a finding.
    pub fn gather<'a>(
        &self,
        context: &Context,
        data: &'a ClusterData,
        listing: Option<Result<Sshare>>,
        previous: &Path,
    ) -> Result<CheckedReport<'a>> {
        let site = context.formulas(&context.config.formulas.keys().collect::<Vec<_>>())?;
        let guarantees = GuaranteeArgs::default().resolve(context, &data.cluster.name)?;
        let scope = self.scope(data)?;
        let mut report = report::Report::new(data, scope, &context.formulas(&self.formulas)?, &site, &guarantees)?;
        if context.config.hide_other_formulas {
            report.explainer.omit_other_formulas();
        }
        let audited = listing.map(|listing| {
            let listing = listing?;
            let at = audit::instant(data, &listing);
            audit::audit(data, &Timeline::new(data, &[at], &[])?.snapshot(at), &listing)
        });
        if let Some(Err(error)) = audited.as_ref().filter(|_| self.sshare.is_some()) {
            return Err(error.clone());
        }
        let mut findings: Vec<_> =
            audited.iter().filter_map(|audited| pages::audit_finding(audited, &data.cluster)).collect();
        findings.extend(budgets::words::findings(&report.balances));
        findings.extend(pending::findings(&report.limits.controller, &report.limits.stuck()));
        if !context.config.export.nightly.is_empty() {
            findings.extend(unbudgeted::findings(data, report.snapshot.at)?);
        }
        findings.extend(policy_findings(data, &report.snapshot, report.influences.as_ref())?);
        findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
        let (findings, accepted) = open_and_accepted(context, data, findings);
        let before = read_summary(previous)?
            .filter(|before| before.cluster == data.cluster.name && before.at <= report.snapshot.at);
        let rates = || statement::rate_sheet(context, data, None);
        let rates = context.config.statements.rates.is_some().then_some(&rates as &dyn Fn() -> _);
        let bills = scope.period.and_then(|period| Bills::new(data, period, context.now, rates).transpose());
        terminal::notes(
            bills.iter().filter_map(|bills| Some(format!("the period's money is left out: {}", bills.as_ref().err()?))),
        );
        Ok(CheckedReport {
            bills,
            ..CheckedReport::new(report, audited.and_then(Result::ok), findings, accepted, before)
        })
    }

    pub fn write(&self, context: &Context, reports: &[CheckedReport]) -> Result<()> {
        for checked in reports {
            write_cluster(context, checked, &folder_of(&self.out, &checked.summary.cluster, reports.len()))?;
        }
        self.write_index(
            context,
            &reports.iter().map(|checked| checked.summary.cluster.clone()).collect::<Vec<_>>(),
            reports.len(),
        )
    }

    /// `stored` is the number of clusters in the store, which can be more than have a report.
    pub fn write_index(&self, context: &Context, clusters: &[String], stored: usize) -> Result<()> {
        if stored > 1 {
            let readers = context.readers()?;
            let (store, mut states) = (context.store()?, Vec::new());
            for name in clusters {
                let zone = context.without_budgets(&store, name)?.cluster.zone;
                states.extend(read_summary(&folder_of(&self.out, name, stored))?.map(|summary| (summary, zone)));
            }
            pages::render_index(&states, context.now, &|path, content| {
                save(&self.out, path, readers, readers, content)
            })?;
        }
        Ok(())
    }
}

pub fn write_cluster(context: &Context, checked: &CheckedReport, folder: &Path) -> Result<()> {
    let readers = context.readers()?;
    create_folder(folder, readers)?;
    let replaces_one = folder.join(SUMMARY).exists();
    let of_money = context.private_readers()?;
    let left_out = pages::render(checked, context.now, &|path, content| {
        save(folder, path, readers, if pages::has_money(path) { of_money } else { readers }, content)
    })?;
    // A page or table of the earlier report would otherwise stay, and look current.
    for path in left_out.iter().filter(|_| replaces_one) {
        let _ = std::fs::remove_file(folder.join(path));
    }
    Ok(())
}

/// A summary that is missing or damaged only costs the comparison.
fn read_summary(folder: &Path) -> Result<Option<Summary>> {
    let path = folder.join(SUMMARY);
    let bytes = std::fs::read(&path).unwrap_or_default();
    refuse_newer(&path, &bytes, news::FORMAT_VERSION)?;
    Ok(serde_json::from_slice(&bytes).ok())
}

/// `readers` are those of the report's folders.
fn save(folder: &Path, path: &str, readers: Readers, of_file: Readers, content: WriteFile) -> Result<()> {
    let path = folder.join(path);
    let write = || {
        // Only the last step is made, so that a folder that vanishes midway is an error and not half a report.
        if let Some(parent) = path.parent().filter(|parent| *parent != folder) {
            readers.create_folder(parent).and_then(|()| readers.restrict(parent))?;
        }
        let mut out = BufWriter::with_capacity(1 << 16, of_file.create(&path)?);
        content(&mut out).and_then(|()| out.flush())
    };
    write().context(|| format!("cannot write {}", path.display()))
}
