//! Explanations for scripts. Usage is in billing-seconds.

use std::cmp::Ordering;

use serde_json::{Map, Value, json};

use super::job::Charged;
use super::{Voice, paragraphs};
use crate::analysis::explain::forecast::Step;
use crate::analysis::explain::heaviest::Job;
use crate::analysis::explain::levels::Level;
use crate::analysis::explain::versus::Versus;
use crate::analysis::explain::{Explanation, Survey};
use crate::model::time::Time;
use crate::model::tree::{NodeId, Tree};
use crate::render::shares::{name_cells, name_columns};
use crate::render::table::{Cell, Column, Table};

/// The first explanation's fields, and all of them under `associations`.
pub fn of_associations(survey: &Survey, all: &[Explanation], versus: Option<&Versus>, text: &str) -> Value {
    let associations: Vec<Value> = all.iter().map(association).collect();
    let mut object = merged([about(survey), associations.first().cloned().unwrap_or_default()]);
    if let Some(versus) = versus {
        object["decided_at"] = account(survey, versus.ancestor);
        object["vs"] = self::versus(survey, versus);
    }
    merged([object, json!({ "associations": associations, "text": text })])
}

pub fn of_job(job: &Charged, text: &str) -> Value {
    let (survey, last) = (job.survey, job.last());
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
    merged([about(survey), own])
}

/// For CSV: one row for each association.
pub fn table(survey: &Survey, all: &[Explanation], versus: Option<&Versus>) -> Table<'static> {
    let tree = survey.tree();
    let mut columns = name_columns(tree);
    columns.extend(["raw_usage", "fairshare", "decided_at"].map(Column::data));
    let row = |node: NodeId, decided_at: Option<NodeId>| {
        let mut cells = name_cells(tree, node);
        cells.extend([survey.snapshot.raw_usage[node].into(), survey.standings[node].fairshare.into()]);
        cells.push(decided_at.map(|node| &tree.association(node).account).into());
        cells
    };
    let rows: Vec<_> = match versus {
        Some(versus) => [all[0].node, versus.other].map(|node| row(node, Some(versus.ancestor))).into(),
        None => all.iter().map(|one| row(one.node, one.deciding().map(|level| level.within))).collect(),
    };
    Table::new(columns, rows).of_cluster(&survey.snapshot.cluster.name)
}

pub fn merged<const N: usize>(objects: [Value; N]) -> Value {
    let fields = |object| if let Value::Object(fields) = object { fields } else { Map::new() };
    Value::Object(objects.into_iter().flat_map(fields).collect())
}

fn about(survey: &Survey) -> Value {
    let snapshot = &survey.snapshot;
    json!({ "cluster": snapshot.cluster.name, "time": time(survey, snapshot.at), "formula": survey.formula.name() })
}

fn time(survey: &Survey, time: Time) -> Cell {
    Cell::time(time, survey.snapshot.cluster.zone)
}

fn account(survey: &Survey, node: NodeId) -> Value {
    json!(survey.tree().association(node).account)
}

fn names(survey: &Survey, node: NodeId) -> Value {
    let association = survey.tree().association(node);
    json!({ "account": association.account, "user": association.user, "partition": association.partition })
}

fn decided_at(it: &Explanation) -> Value {
    it.deciding().map_or(Value::Null, |level| account(it.survey, level.within))
}

fn association(it: &Explanation) -> Value {
    let survey = it.survey;
    let budget = it.budget.as_ref().map(|budget| {
        json!({
            "account": account(survey, budget.holder),
            "tres": budget.tres,
            "budget_hours": budget.spending.budget_hours,
            "used_hours": budget.spending.used_hours,
            "fairshare": budget.fairshare,
        })
    });
    let own = json!({
        "fairshare": it.fairshare,
        "factor_in_force": survey.in_force.as_ref().and_then(|in_force| in_force.factor(it.node)),
        "decided_at": decided_at(it),
        "raw_usage": survey.snapshot.raw_usage[it.node],
        "place": it.places.map(|[best, _]| best.place),
        "places": survey.users_of(Tree::ROOT).len(),
        "highest_fairshare": it.places.map(|[best, _]| best.fairshare),
        "lowest_fairshare": it.places.map(|[_, worst]| worst.fairshare),
        "levels": it.levels.iter().map(|one| level(survey, one)).collect::<Vec<_>>(),
        "jobs": it.jobs.iter().map(|one| job(survey, one)).collect::<Vec<_>>(),
        "budget": budget,
        "forecast": forecast(it),
        "paragraphs": paragraphs(it, Voice::Open),
    });
    merged([names(survey, it.node), own])
}

fn level(survey: &Survey, level: &Level) -> Value {
    let own = json!({
        "within": account(survey, level.within),
        "share": level.share,
        "usage": level.usage,
        "places_lost": level.ahead,
    });
    merged([names(survey, level.node), own])
}

fn job(survey: &Survey, job: &Job) -> Value {
    let own = json!({
        "job_id": job.id,
        "is_array": job.is_array,
        "runs": job.runs,
        "start": time(survey, job.first_start),
        "raw_usage": job.left,
    });
    merged([own, names(survey, job.node)])
}

fn forecast(it: &Explanation) -> Value {
    let (survey, forecast) = (it.survey, &it.forecast);
    let step = |Step { at, factors }: &Step| {
        json!({
            "time": time(survey, *at),
            "highest_fairshare": factors.highest,
            "lowest_fairshare": factors.lowest,
        })
    };
    json!({
        "next_reset": forecast.reset.map(|reset| time(survey, reset)),
        "if_idle": names(survey, forecast.idle),
        "pace_from": time(survey, forecast.recent.from),
        "steps": forecast.steps.iter().map(step).collect::<Vec<_>>(),
        "within_share": forecast.within_share.map(|date| time(survey, date)),
    })
}

fn versus(survey: &Survey, versus: &Versus) -> Value {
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
                "since": time(survey, found.since),
                "runs": found.runs,
                "latest_job_id": found.latest.map(|start| start.job_id),
            })
        }),
        "levels": versus.fork.iter().map(|one| level(survey, one)).collect::<Vec<_>>(),
    });
    merged([names(survey, versus.other), own])
}
