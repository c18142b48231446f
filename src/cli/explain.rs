use std::io::Write;

use clap::{ArgGroup, Args};
use serde_json::Value;

use super::args::At;
use super::budget_args::BudgetArgs;
use super::what_if::WhatIf;
use super::{Context, Outcome, terminal};
use crate::engine::data::ClusterData;
use crate::engine::job;
use crate::engine::subject::Name;
use crate::engine::timeline::Timeline;
use crate::fairshare::explain::versus::UserVersus;
use crate::fairshare::explain::words::job::Charged;
use crate::fairshare::explain::words::json;
use crate::fairshare::explain::{self, Explainer, Explanation, overtaking};
use crate::model::cluster::Cluster;
use crate::model::error::{Error, Result};
use crate::model::time::Time;
use crate::model::tree::AssocIndex;
use crate::output::prose::{Voice, wrap};
use crate::output::table::{Format, Table};
use crate::policy::formula::Formula;
use crate::policy::limits::verdict::LimitVerdict;
use crate::queue::limits::words::pending::interruptions;
use crate::queue::waits::job::{FoundJob, WaitDetail, WaitQuestion};
use crate::queue::waits::versus::JobVersus;
use crate::queue::waits::words;

/// Each forecast runs the formula over the whole tree, and a user can have an association in each of many partitions.
const MOST_FORECASTS: usize = 12;

/// Say why a job waits, or why a user or account has its fairshare
#[derive(Args)]
#[command(
    group = ArgGroup::new("subject").args(["user", "account", "job"]).required(true).multiple(true),
    after_help = "Examples:
  sfair explain u01
  sfair explain --account p-climate --at 2026-03-03T12:00
  sfair explain u09 --vs u12
  sfair explain --job 214
  sfair explain --job 214 --vs-job 220
  sfair explain u01 --without-job 78"
)]
pub struct ExplainCommand {
    /// A user, USER@ACCOUNT, or a job's id. A user with several associations is shown all of them
    user: Option<String>,
    /// The user's account or, without a user, the account to explain
    #[arg(long, short = 'A', value_name = "NAME")]
    account: Option<String>,
    /// The partition, for a user who has an association in each
    #[arg(long, value_name = "NAME", requires = "user")]
    partition: Option<String>,
    /// Say why this other user goes first, or does not
    #[arg(long, value_name = "USER[@ACCOUNT]", requires = "user")]
    vs: Option<String>,
    /// Say why a job waits or waited, and what it was charged: 123, or 123_4 for an array's task
    #[arg(long, value_name = "ID", conflicts_with_all = ["user", "account", "partition", "vs"])]
    job: Option<String>,
    /// Say why this other job went first, or did not
    #[arg(long, value_name = "ID", requires = "job")]
    #[arg(conflicts_with_all = ["user", "account", "half_life", "set_shares", "weights", "without_job"])]
    vs_job: Option<String>,
    /// Leave out a waiting job's estimated start, which takes most of the time
    #[arg(long, requires = "job")]
    no_estimates: bool,
    /// Name no other account, user or job, for sites where users may not see each other's usage
    #[arg(long, conflicts_with = "vs")]
    private: bool,
    #[command(flatten)]
    at: At,
    /// The formula, as `sfair shares --help` lists them
    #[arg(long, default_value = "slurm", value_name = "NAME")]
    formula: String,
    #[command(flatten)]
    budgets: BudgetArgs,
    #[command(flatten)]
    what_if: WhatIf,
}

impl ExplainCommand {
    pub fn run(self, context: &Context) -> Result<Outcome> {
        if !self.private {
            return self.answer(context);
        }
        terminal::withhold_notes();
        // An error's hint lists the nearest names.
        self.answer(context).map_err(|error| Error { hint: None, ..error })
    }

    fn answer(&self, context: &Context) -> Result<Outcome> {
        let formula = context.formula(&self.formula)?;
        let mut actual = context.data()?;
        self.budgets.apply(context, &mut actual)?;
        let at = self.at.resolve(&actual.cluster)?;
        let changed = self.what_if.is_asked().then(|| self.what_if.apply(actual.clone())).transpose()?;
        let question = Question { context, actual: &actual, data: changed.as_ref().unwrap_or(&actual), at, formula };
        let [job, other] = match self.job.as_deref() {
            None => self.job_ids_given_as_names(&actual.cluster),
            job => [job, self.vs_job.as_deref()],
        };
        match (job, other) {
            (Some(id), Some(other)) => self.two_jobs(&question, [id.trim(), other.trim()]),
            (Some(id), None) => self.job(&question, id.trim()),
            (None, _) => self.associations(&question),
        }
    }

    /// People write `explain 467` and `explain 467 --vs 470`. A user or an account of that name goes first.
    fn job_ids_given_as_names(&self, cluster: &Cluster) -> [Option<&str>; 2] {
        let names = [self.user.as_deref(), self.vs.as_deref()];
        let is_job_id = |name: &str| {
            let number = name.trim().split(['_', '+', '[', '.']).next().unwrap_or_default();
            let is_name = cluster.roster.all().any(|(_, known)| known.name().eq_ignore_ascii_case(name));
            number.parse::<u64>().is_ok() && !is_name
        };
        let has_flags_of_users =
            self.account.is_some() || self.partition.is_some() || (self.vs.is_some() && self.what_if.is_asked());
        if !has_flags_of_users && names.into_iter().flatten().all(is_job_id) { names } else { [None; 2] }
    }

    fn associations(&self, question: &Question) -> Result<Outcome> {
        let Question { data, at, .. } = *question;
        let (cluster, tree) = (&data.cluster, data.cluster.roster.tree_at(at));
        let name = self.user.as_deref().map(|user| Name::of_user(cluster, user)).unwrap_or_default();
        let twice = self.account.as_deref().zip(name.account).filter(|(flag, own)| !flag.eq_ignore_ascii_case(own));
        terminal::notes(
            twice.map(|(flag, own)| format!("two accounts are named: --account {flag} is used, not @{own}")),
        );
        let name =
            Name { account: self.account.as_deref().or(name.account), partition: self.partition.as_deref(), ..name };
        let assocs = name.find(cluster, &tree, at)?;
        let others = self.vs.as_deref().map(|other| Name::of_user(cluster, other).find(cluster, &tree, at)).transpose();
        let others = others.map_err(|error| error.at("--vs"))?.unwrap_or_default();
        let mut explainer = Explainer::of(data, at, &question.formula, &tree, &assocs)?;
        if question.context.config.hide_other_formulas {
            explainer.omit_other_formulas();
        }
        let (first, rest) = assocs.split_at(assocs.len().min(MOST_FORECASTS));
        let mut all = first.iter().map(|&assoc| explainer.explain(assoc)).collect::<Result<Vec<_>>>()?;
        all.extend(rest.iter().map(|&assoc| explainer.explain_present(assoc)));
        terminal::notes((!rest.is_empty()).then(|| {
            format!("only the first {MOST_FORECASTS} associations have a forecast; name another with --account and --partition")
        }));
        let versus = question.versus(&all[0], &assocs, &others)?;
        let title = |assoc| explain::words::title(&explainer, assoc);
        let voice = self.voice();
        let (subject, body) = match &versus {
            Some(versus) => {
                let unused = assocs.iter().chain(&others).filter(|assoc| ![assocs[0], versus.other].contains(assoc));
                let body = explain::words::comparison(&all[0], versus, &unused.copied().collect::<Vec<_>>());
                (format!("{} and {}", title(assocs[0]), title(versus.other)), body)
            }
            None if all.len() > 1 => (all[0].association().user.to_string(), explain::words::ticket(&all, voice)),
            None => (title(assocs[0]), explain::words::ticket(&all, voice)),
        };
        let text = self.text(question, &explainer, &subject, &body, all.first())?;
        let object = json::of_associations(&explainer, &all, versus.as_ref(), &text, voice);
        question.print(&explainer, &text, &object, json::table(&explainer, &all, versus.as_ref(), voice))
    }

    fn job(&self, question: &Question, id: &str) -> Result<Outcome> {
        let (data, at, voice) = (question.data, question.at, self.voice());
        let found = FoundJob::new(data, id, at)?;
        let runs = &found.runs;
        let (bills, tree) = (job::bills(data, runs, at)?, data.cluster.roster.tree_at(at));
        let view = data.view()?;
        let payer = runs.last().and_then(|run| view.payer(run));
        let payer: Option<AssocIndex> = payer.filter(|&assoc| tree[assoc].live);
        let mut explainer = Explainer::of(data, at, &question.formula, &tree, payer.as_slice())?;
        if question.context.config.hide_other_formulas {
            explainer.omit_other_formulas();
        }
        let payer = payer.map(|assoc| explainer.explain(assoc)).transpose()?;
        let charged = Charged { id, explainer: &explainer, runs, view: &view, bills: &bills, payer: payer.as_ref() };
        let detail = match (self.what_if.is_asked(), self.no_estimates) {
            (true, _) => WaitDetail::LimitsOnly,
            (false, true) => WaitDetail::WithoutEstimates,
            (false, false) => WaitDetail::WithEstimates,
        };
        let wait = WaitQuestion { data, at, payer: payer.as_ref(), voice, detail }.answer(&found)?;
        terminal::notes(&wait.notes);
        let untold = runs.iter().filter(|run| wait.pending.as_ref().is_none_or(|own| own.label != run.job_label));
        let cut_short = wrap(&interruptions(untold, at, data.cluster.zone));
        let past_wait = if wait.pending.is_none() { wait.text.clone() } else { String::new() };
        let mut blocks = vec![cut_short, past_wait, charged.text()];
        blocks.retain(|block| !block.is_empty());
        let text = self.text(question, &explainer, &charged.title(), &blocks.join("\n\n"), payer.as_ref())?;
        let object = |text: &str, more: Value| json::merged([json::of_job(&charged, text, voice), more]);
        let Some(pending) = wait.pending else {
            let object = object(&text, wait.fields);
            return question.print(&explainer, &text, &object, charged.table(bills.iter().collect()));
        };
        // A requeued job, or an array, can have been charged already.
        let has_run = runs.iter().any(|run| run.start.is_some_and(|start| start <= at));
        let text = if has_run { format!("{}\n\n{text}", wait.text) } else { wait.text };
        question.print(&explainer, &text, &object(&text, wait.fields), pending.table)?;
        Ok(Outcome::finding_if(pending.verdict == LimitVerdict::Never))
    }

    fn two_jobs(&self, question: &Question, ids: [&str; 2]) -> Result<Outcome> {
        let Question { context, data, at, .. } = *question;
        let runs = [job::find(data, ids[0])?, job::find(data, ids[1]).map_err(|error| error.at("--vs-job"))?];
        let (versus, cluster) = (JobVersus::new(data, ids, &runs, at)?, &data.cluster);
        let only_user = self.private.then_some(runs[0][0].user.as_str());
        let text =
            words::versus::text(&versus, cluster, only_user, &interruptions(runs.iter().flatten(), at, cluster.zone));
        match context.format {
            Format::Table => terminal::print_text(&text),
            Format::Json => terminal::print(|out| writeln!(out, "{:#}", words::versus::json(&versus, cluster, &text))),
            Format::Csv => context.print("", words::versus::table(&versus, cluster)),
        }?;
        Ok(Outcome::Done)
    }

    fn voice(&self) -> Voice {
        if self.private { Voice::Private } else { Voice::Open }
    }

    /// `body` under its heading. A what-if is set against things as they are, which takes a second scan.
    fn text(
        &self,
        question: &Question,
        explainer: &Explainer,
        subject: &str,
        body: &str,
        first: Option<&Explanation>,
    ) -> Result<String> {
        let mut heading = self.what_if.under(&explain::words::heading(explainer, subject));
        if let Some(first) = first.filter(|_| self.what_if.is_asked()) {
            let timeline = Timeline::new(question.actual, &[question.at], std::slice::from_ref(&question.formula))?;
            let actual = question.formula.results(&timeline.snapshot(question.at))?;
            heading = format!("{heading}\n{}", wrap(&explain::words::as_it_is(first, &actual)));
        }
        Ok(format!("{heading}\n\n{body}"))
    }
}

struct Question<'a> {
    context: &'a Context,
    actual: &'a ClusterData,
    /// With the what-ifs applied.
    data: &'a ClusterData,
    at: Time,
    formula: Formula,
}

impl Question<'_> {
    /// `asker` explains the first of `own`. The two lists overlap where a user's associations are set against each other.
    fn versus(&self, asker: &Explanation, own: &[AssocIndex], others: &[AssocIndex]) -> Result<Option<UserVersus>> {
        let Some(&other) = others.iter().find(|&&other| other != asker.assoc).or(others.first()) else {
            return Ok(None);
        };
        let own: Vec<AssocIndex> = own.iter().copied().filter(|&assoc| assoc != other).collect();
        asker.versus(other, overtaking::find(self.actual, self.at, &own, others)?).map(Some)
    }

    fn print(&self, explainer: &Explainer, text: &str, object: &Value, table: Table) -> Result<Outcome> {
        terminal::notes(&explainer.notes);
        match self.context.format {
            Format::Table => terminal::print_text(text),
            Format::Json => terminal::print(|out| writeln!(out, "{object:#}")),
            Format::Csv => self.context.print("", table),
        }?;
        Ok(Outcome::Done)
    }
}
