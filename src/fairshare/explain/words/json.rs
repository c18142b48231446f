//! Explanations for scripts. Usage is in billing-seconds.

use std::cmp::Ordering;

use serde_json::{Map, Value, json};

use super::job::Charged;
use super::paragraphs;
use crate::fairshare::explain::budget::BudgetDoubt;
use crate::fairshare::explain::forecast::ForecastPoint;
use crate::fairshare::explain::heaviest::HeavyJob;
use crate::fairshare::explain::levels::TreeLevel;
use crate::fairshare::explain::versus::UserVersus;
use crate::fairshare::explain::{Explainer, Explanation};
use crate::fairshare::shares::{name_cells, name_columns};
use crate::model::time::Time;
use crate::model::tree::{AssocIndex, Tree};
use crate::output::prose::Voice;
use crate::output::table::{Cell, Column, Table};

/// The first explanation's fields, and all of them under `associations`.
pub fn of_associations(
    explainer: &Explainer,
    all: &[Explanation],
    versus: Option<&UserVersus>,
    text: &str,
    voice: Voice,
) -> Value {
    let associations: Vec<Value> = all.iter().map(|it| association(it, voice)).collect();
    let mut object = merged([about(explainer), associations.first().cloned().unwrap_or_default()]);
    if let Some(versus) = versus {
        object["decided_at"] = account(explainer, versus.ancestor);
        object["vs"] = self::versus(explainer, versus);
    }
    merged([object, json!({ "associations": associations, "text": text })])
}

pub fn of_job(job: &Charged, text: &str) -> Value {
    let (explainer, last) = (job.explainer, job.last());
    let table = job.table(job.bills.iter().collect());
    let run = |(cells, bill): (Vec<Cell>, _)| {
        let fields = table.columns.iter().zip(cells).map(|(column, cell)| (column.name.clone(), json!(cell)));
        let weights = job.terms(bill).into_iter().map(|(tres, _, weight)| (tres.to_owned(), json!(weight)));
        merged([Value::Object(fields.collect()), json!({ "weights": weights.collect::<Map<_, _>>() })])
    };
    let runs: Vec<Value> = table.rows.zip(job.bills).map(run).collect();
    let own = json!({
        "job": job.id,
        "account": last.account,
        "user": last.user,
        "partition": last.partition,
        "state": last.state,
        "charged": job.sum(|bill| bill.charged),
        "raw_usage": job.sum(|bill| bill.left),
        "fairshare": job.payer.and_then(|payer| payer.fairshare),
        "decided_at": job.payer.map(decided_at),
        "runs": runs,
        "text": text,
    });
    merged([about(explainer), own])
}

/// For CSV: one row for each association.
pub fn table(explainer: &Explainer, all: &[Explanation], versus: Option<&UserVersus>, voice: Voice) -> Table<'static> {
    let tree = explainer.tree();
    let mut columns = name_columns(tree);
    columns.extend(["raw_usage", "fairshare", "decided_at"].map(Column::data));
    let row = |assoc: AssocIndex, decided_at: Option<AssocIndex>| {
        let mut cells = name_cells(tree, assoc);
        cells.extend([explainer.snapshot.raw_usage[assoc].into(), explainer.results[assoc].fairshare.into()]);
        cells.push(decided_at.map(|assoc| &tree.association(assoc).account).into());
        cells
    };
    let rows: Vec<_> = match versus {
        Some(versus) => [all[0].assoc, versus.other].map(|assoc| row(assoc, Some(versus.ancestor))).into(),
        None => all
            .iter()
            .map(|one| {
                row(one.assoc, one.deciding().map(|level| level.within).filter(|&within| may_name(one, within, voice)))
            })
            .collect(),
    };
    Table::new(columns, rows).of_cluster(&explainer.snapshot.cluster.name)
}

pub fn merged<const N: usize>(objects: [Value; N]) -> Value {
    let fields = |object| if let Value::Object(fields) = object { fields } else { Map::new() };
    Value::Object(objects.into_iter().flat_map(fields).collect())
}

fn about(explainer: &Explainer) -> Value {
    let snapshot = &explainer.snapshot;
    json!({ "cluster": snapshot.cluster.name, "time": time(explainer, snapshot.at), "formula": explainer.formula.name() })
}

fn time(explainer: &Explainer, time: Time) -> Cell {
    Cell::time(time, explainer.snapshot.cluster.zone)
}

fn account(explainer: &Explainer, assoc: AssocIndex) -> Value {
    json!(explainer.tree().association(assoc).account)
}

fn names(explainer: &Explainer, assoc: AssocIndex) -> Value {
    let association = explainer.tree().association(assoc);
    json!({ "account": association.account, "user": association.user, "partition": association.partition })
}

fn decided_at(it: &Explanation) -> Value {
    it.deciding().map_or(Value::Null, |level| account(it.explainer, level.within))
}

/// In private, a user is told of their own account and association. An account is told of itself and its users.
fn may_name(it: &Explanation, other: AssocIndex, voice: Voice) -> bool {
    let (own, other) = (it.association(), it.explainer.tree().association(other));
    voice == Voice::Open
        || (own.account == other.account && (own.user == other.user || !own.is_user() || !other.is_user()))
}

fn association(it: &Explanation, voice: Voice) -> Value {
    let explainer = it.explainer;
    let named = |assoc| if may_name(it, assoc, voice) { account(explainer, assoc) } else { Value::Null };
    let level = |one: &TreeLevel| {
        let unnamed = json!({ "account": null, "user": null, "partition": null });
        let hidden = if may_name(it, one.assoc, voice) { Value::Null } else { unnamed };
        merged([level(explainer, one), hidden, json!({ "within": named(one.within) })])
    };
    let budget = it.budget.as_ref().map(|budget| {
        let is_sized = !matches!(budget.doubt, Some(BudgetDoubt::Size));
        json!({
            "account": named(budget.holder),
            "tres": budget.tres,
            "budget_hours": is_sized.then_some(budget.spending.budget_hours),
            "used_hours": budget.spending.used_hours,
            "fairshare": budget.fairshare,
        })
    });
    let own = json!({
        "fairshare": it.fairshare,
        "factor_in_force": explainer.in_force.as_ref().and_then(|in_force| in_force.factor(it.assoc)),
        "decided_at": it.deciding().map(|level| named(level.within)),
        "raw_usage": explainer.snapshot.raw_usage[it.assoc],
        "place": it.places.map(|[best, _]| best.place),
        "places": explainer.users_of(Tree::ROOT).len(),
        "highest_fairshare": it.places.map(|[best, _]| best.fairshare),
        "lowest_fairshare": it.places.map(|[_, worst]| worst.fairshare),
        "levels": it.levels.iter().map(level).collect::<Vec<_>>(),
        "jobs": it.jobs.iter().filter(|one| may_name(it, one.assoc, voice)).map(|one| job(explainer, one)).collect::<Vec<_>>(),
        "idle_part": it.idle_part(),
        "budget": budget,
        "forecast": forecast(it, voice),
        "paragraphs": paragraphs(it, voice),
    });
    merged([names(explainer, it.assoc), own])
}

fn level(explainer: &Explainer, level: &TreeLevel) -> Value {
    let own = json!({
        "within": account(explainer, level.within),
        "share": level.share,
        "usage": level.usage,
        "places_lost": level.ahead,
    });
    merged([names(explainer, level.assoc), own])
}

fn job(explainer: &Explainer, job: &HeavyJob) -> Value {
    let own = json!({
        "job_id": job.id,
        "is_array": job.is_array,
        "runs": job.runs,
        "start": time(explainer, job.first_start),
        "raw_usage": job.left,
    });
    merged([own, names(explainer, job.assoc)])
}

fn forecast(it: &Explanation, voice: Voice) -> Value {
    let (explainer, forecast) = (it.explainer, &it.forecast);
    let step = |ForecastPoint { at, factors }: &ForecastPoint| {
        json!({
            "time": time(explainer, *at),
            "highest_fairshare": factors.highest,
            "lowest_fairshare": factors.lowest,
        })
    };
    json!({
        "next_reset": forecast.reset.map(|reset| time(explainer, reset)),
        "if_idle": may_name(it, forecast.idle, voice).then(|| names(explainer, forecast.idle)),
        "pace_from": time(explainer, forecast.recent.from),
        "steps": forecast.steps.iter().map(step).collect::<Vec<_>>(),
        "within_share": forecast.within_share.map(|date| time(explainer, date)),
    })
}

fn versus(explainer: &Explainer, versus: &UserVersus) -> Value {
    let first = versus.order.map(|order| match order {
        Ordering::Greater => "asker",
        Ordering::Equal => "neither",
        Ordering::Less => "other",
    });
    let own = json!({
        "fairshare": versus.place.map(|place| place.fairshare),
        "place": versus.place.map(|place| place.place),
        "first": first,
        "overtaking": versus.overtaking.as_ref().map(|found| {
            json!({
                "since": time(explainer, found.since),
                "runs": found.runs,
                "latest_job_id": found.latest.map(|start| start.job_id),
            })
        }),
        "levels": versus.fork.iter().map(|one| level(explainer, one)).collect::<Vec<_>>(),
    });
    merged([names(explainer, versus.other), own])
}
