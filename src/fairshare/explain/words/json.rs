//! Explanations for scripts. Usage is in billing-seconds.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Map, Value};

use super::job::Charged;
use super::paragraphs;
use super::phrases::may_name;
use crate::fairshare::explain::budget::{BudgetDoubt, StagedBudget};
use crate::fairshare::explain::heaviest::HeavyJob;
use crate::fairshare::explain::levels::TreeLevel;
use crate::fairshare::explain::versus::UserVersus;
use crate::fairshare::explain::{Explainer, Explanation};
use crate::fairshare::shares::with_names;
use crate::model::time::Time;
use crate::model::tree::{AssocIndex, Tree};
use crate::output::prose::Voice;
use crate::output::table::{Cell, Table};

/// The first explanation's fields, and all of them under `associations`.
#[derive(Serialize)]
struct AssociationsJson<'a> {
    #[serde(flatten)]
    about: About<'a>,
    #[serde(flatten)]
    first: Option<AssociationJson<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    vs: Option<VersusJson<'a>>,
    associations: Vec<AssociationJson<'a>>,
    text: &'a str,
}

#[derive(Serialize)]
struct About<'a> {
    cluster: &'a str,
    time: Cell,
    formula: &'a str,
}

/// All are null where the reader may not be told of the association.
#[derive(Serialize, Default)]
struct Names<'a> {
    account: Option<&'a str>,
    user: Option<&'a str>,
    partition: Option<&'a str>,
}

#[derive(Serialize)]
struct AssociationJson<'a> {
    #[serde(flatten)]
    names: Names<'a>,
    fairshare: Option<f64>,
    factor_in_force: Option<f64>,
    decided_at: Option<&'a str>,
    raw_usage: f64,
    place: Option<usize>,
    places: usize,
    highest_fairshare: Option<f64>,
    lowest_fairshare: Option<f64>,
    levels: Vec<LevelJson<'a>>,
    jobs: Vec<HeavyJobJson<'a>>,
    idle_part: Option<f64>,
    budget: Option<BudgetJson<'a>>,
    forecast: ForecastJson<'a>,
    paragraphs: Vec<String>,
}

#[derive(Serialize)]
struct LevelJson<'a> {
    #[serde(flatten)]
    names: Names<'a>,
    within: Option<&'a str>,
    share: Option<f64>,
    usage: f64,
    places_lost: usize,
}

#[derive(Serialize)]
struct HeavyJobJson<'a> {
    job_id: i64,
    is_array: bool,
    runs: usize,
    start: Cell,
    raw_usage: f64,
    #[serde(flatten)]
    names: Names<'a>,
}

#[derive(Serialize)]
struct BudgetJson<'a> {
    account: Option<&'a str>,
    tres: &'a str,
    budget_hours: Option<Cell>,
    used_hours: Cell,
    fairshare: Cell,
    budget: &'a str,
    stages: Vec<StageJson<'a>>,
}

#[derive(Serialize)]
struct StageJson<'a> {
    account: Option<&'a str>,
    tres: &'a str,
    budget: &'a str,
    stage: &'a str,
    max_factor: Option<f64>,
    max_jobs: Option<i64>,
    stop: bool,
    next_stage: &'a str,
    hours_to_next_stage: Option<f64>,
}

#[derive(Serialize)]
struct ForecastJson<'a> {
    next_reset: Option<Cell>,
    if_idle: Option<Names<'a>>,
    pace_from: Cell,
    steps: Vec<ForecastStepJson>,
    within_share: Option<Cell>,
}

#[derive(Serialize)]
struct ForecastStepJson {
    time: Cell,
    highest_fairshare: f64,
    lowest_fairshare: f64,
}

#[derive(Serialize)]
struct VersusJson<'a> {
    #[serde(flatten)]
    names: Names<'a>,
    fairshare: Option<f64>,
    place: Option<usize>,
    first: Option<&'static str>,
    overtaking: Option<OvertakingJson>,
    levels: Vec<LevelJson<'a>>,
}

#[derive(Serialize)]
struct OvertakingJson {
    since: Cell,
    runs: usize,
    latest_job_id: Option<i64>,
}

#[derive(Serialize)]
struct ChargedJobJson<'a> {
    #[serde(flatten)]
    about: About<'a>,
    job: &'a str,
    account: &'a str,
    user: &'a str,
    partition: &'a str,
    state: &'a str,
    charged: f64,
    raw_usage: f64,
    fairshare: Option<f64>,
    decided_at: Option<&'a str>,
    runs: Vec<ChargedRunJson<'a>>,
    text: &'a str,
}

#[derive(Serialize)]
struct ChargedRunJson<'a> {
    /// The run's row of the CSV.
    #[serde(flatten)]
    row: Value,
    weights: BTreeMap<&'a str, f64>,
}

pub fn of_associations(
    explainer: &Explainer,
    all: &[Explanation],
    versus: Option<&UserVersus>,
    text: &str,
    voice: Voice,
) -> Value {
    let mut first = all.first().map(|first| association(first, voice));
    if let Some((first, versus)) = first.as_mut().zip(versus) {
        first.decided_at = names(explainer, versus.ancestor).account;
    }
    value(AssociationsJson {
        about: about(explainer),
        first,
        vs: versus.map(|versus| self::versus(explainer, versus)),
        associations: all.iter().map(|one| association(one, voice)).collect(),
        text,
    })
}

pub fn of_job(job: &Charged, text: &str, voice: Voice) -> Value {
    let (explainer, last) = (job.explainer, job.last());
    let mut runs = Vec::new();
    for (row, bill) in job.table(job.bills.iter().collect()).into_objects().into_iter().zip(job.bills) {
        let weights = job.terms(bill).into_iter().map(|(tres, _, weight)| (tres, weight)).collect();
        runs.push(ChargedRunJson { row, weights });
    }
    value(ChargedJobJson {
        about: about(explainer),
        job: job.id,
        account: &last.account,
        user: &last.user,
        partition: &last.partition,
        state: &last.state,
        charged: job.sum(|bill| bill.charged),
        raw_usage: job.sum(|bill| bill.left),
        fairshare: job.payer.and_then(|payer| payer.fairshare),
        decided_at: job
            .payer
            .filter(|_| voice == Voice::Open)
            .and_then(|payer| names(explainer, payer.deciding()?.within).account),
        runs,
        text,
    })
}

fn value(answer: impl Serialize) -> Value {
    serde_json::to_value(answer).expect("JSON of a plain struct")
}

/// For CSV: one row for each association.
pub fn table<'a>(
    explainer: &'a Explainer,
    all: &[Explanation],
    versus: Option<&UserVersus>,
    voice: Voice,
) -> Table<'a> {
    let decided_at =
        |one: &Explanation| one.deciding().map(|level| level.within).filter(|&up| may_name(one, up, voice));
    let rows: Vec<_> = match versus {
        Some(versus) => [all[0].assoc, versus.other].map(|assoc| (assoc, Some(versus.ancestor))).into(),
        None => all.iter().map(|one| (one.assoc, decided_at(one))).collect(),
    };
    with_names(Table::of(rows), explainer.tree(), true, |&(assoc, _)| assoc)
        .data("raw_usage", |&(assoc, _)| explainer.snapshot.raw_usage[assoc])
        .data("fairshare", |&(assoc, _)| explainer.results[assoc].fairshare)
        .data("decided_at", |&(_, within)| names(explainer, within?).account)
        .data("cluster", |_| &explainer.snapshot.cluster.name)
        .build()
}

pub fn merged<const N: usize>(objects: [Value; N]) -> Value {
    let fields = |object| if let Value::Object(fields) = object { fields } else { Map::new() };
    Value::Object(objects.into_iter().flat_map(fields).collect())
}

fn about<'a>(explainer: &'a Explainer) -> About<'a> {
    let snapshot = &explainer.snapshot;
    About { cluster: &snapshot.cluster.name, time: time(explainer, snapshot.at), formula: explainer.formula.name() }
}

fn time(explainer: &Explainer, time: Time) -> Cell {
    Cell::time(time, explainer.snapshot.cluster.zone)
}

fn names<'a>(explainer: &'a Explainer, assoc: AssocIndex) -> Names<'a> {
    let association = explainer.tree().association(assoc);
    Names {
        account: Some(&association.account),
        user: Some(&association.user),
        partition: Some(&association.partition),
    }
}

fn association<'a>(it: &'a Explanation, voice: Voice) -> AssociationJson<'a> {
    let explainer = it.explainer;
    let told = |assoc| if may_name(it, assoc, voice) { names(explainer, assoc) } else { Names::default() };
    let jobs = it.jobs.iter().filter(|job| may_name(it, job.assoc, voice));
    AssociationJson {
        names: names(explainer, it.assoc),
        fairshare: it.fairshare,
        factor_in_force: explainer.in_force.as_ref().and_then(|in_force| in_force.factor(it.assoc)),
        decided_at: it.deciding().and_then(|level| told(level.within).account),
        raw_usage: explainer.snapshot.raw_usage[it.assoc],
        place: it.places.map(|[best, _]| best.place),
        places: explainer.users_of(Tree::ROOT).len(),
        highest_fairshare: it.places.map(|[best, _]| best.fairshare),
        lowest_fairshare: it.places.map(|[_, worst]| worst.fairshare),
        levels: it.levels.iter().map(|one| level(one, told)).collect(),
        jobs: jobs.map(|job| heavy_job(explainer, job)).collect(),
        idle_part: it.idle_part(),
        budget: it.budget.as_ref().map(|budget| BudgetJson {
            account: told(budget.holder).account,
            tres: &budget.tres,
            budget_hours: (!matches!(budget.doubt, Some(BudgetDoubt::Size)))
                .then(|| budget.spending.budget_hours.into()),
            used_hours: budget.spending.used_hours.into(),
            fairshare: budget.fairshare.into(),
            budget: &budget.scope.name,
            stages: budget.staged.iter().map(|staged| stage(staged, told(staged.account).account)).collect(),
        }),
        forecast: forecast(it, voice),
        paragraphs: paragraphs(it, voice),
    }
}

fn stage<'a>(StagedBudget { tres, scope, stage, .. }: &'a StagedBudget, account: Option<&'a str>) -> StageJson<'a> {
    StageJson {
        account,
        tres,
        budget: &scope.name,
        stage: stage.current.as_ref().map_or("", |stage| &stage.name),
        max_factor: stage.restrictions.factor,
        max_jobs: stage.restrictions.max_jobs,
        stop: stage.restrictions.stop,
        next_stage: stage.next.as_ref().map_or("", |next| &next.name),
        hours_to_next_stage: stage.next.as_ref().map(|next| next.hours.0),
    }
}

fn level<'a>(level: &TreeLevel, told: impl Fn(AssocIndex) -> Names<'a>) -> LevelJson<'a> {
    LevelJson {
        names: told(level.assoc),
        within: told(level.within).account,
        share: level.share,
        usage: level.usage,
        places_lost: level.ahead,
    }
}

fn heavy_job<'a>(explainer: &'a Explainer, job: &HeavyJob) -> HeavyJobJson<'a> {
    HeavyJobJson {
        job_id: job.id,
        is_array: job.is_array,
        runs: job.runs,
        start: time(explainer, job.first_start),
        raw_usage: job.left,
        names: names(explainer, job.assoc),
    }
}

fn forecast<'a>(it: &'a Explanation, voice: Voice) -> ForecastJson<'a> {
    let (explainer, forecast) = (it.explainer, &it.forecast);
    let steps = forecast.steps.iter().map(|step| ForecastStepJson {
        time: time(explainer, step.at),
        highest_fairshare: step.factors.highest,
        lowest_fairshare: step.factors.lowest,
    });
    ForecastJson {
        next_reset: forecast.reset.map(|reset| time(explainer, reset)),
        if_idle: may_name(it, forecast.idle, voice).then(|| names(explainer, forecast.idle)),
        pace_from: time(explainer, forecast.recent.from),
        steps: steps.collect(),
        within_share: forecast.within_share.map(|date| time(explainer, date)),
    }
}

fn versus<'a>(explainer: &'a Explainer, versus: &UserVersus) -> VersusJson<'a> {
    VersusJson {
        names: names(explainer, versus.other),
        fairshare: versus.place.map(|place| place.fairshare),
        place: versus.place.map(|place| place.place),
        first: versus.order.map(|order| match order {
            Ordering::Greater => "asker",
            Ordering::Equal => "neither",
            Ordering::Less => "other",
        }),
        overtaking: versus.overtaking.as_ref().map(|found| OvertakingJson {
            since: time(explainer, found.since),
            runs: found.runs,
            latest_job_id: found.latest.map(|start| start.job_id),
        }),
        levels: versus.fork.iter().map(|one| level(one, |assoc| names(explainer, assoc))).collect(),
    }
}
