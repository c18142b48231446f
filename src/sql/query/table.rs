//! A query's rows, and the lists of what can be asked.

use chrono_tz::Tz;
use polars::prelude::{AnyValue, DataFrame, TimeUnit};

use super::script::{Param, ParamValue, SqlScript};
use super::{QueryScope, TABLES};
use crate::model::time::Time;
use crate::output::table::{Cell, Style, Table};

/// With `hide_cluster`, people are spared a column that has one value throughout.
pub fn rows(frame: &DataFrame, zone: Tz, hide_cluster: bool) -> Table<'_> {
    let mut table = Table::of(0..frame.height());
    for values in frame.columns() {
        let (name, is_numeric) = (values.name().as_str(), values.dtype().is_numeric());
        let cell = move |row: &usize| values.get(*row).map_or(Cell::Null, |value| cell(value, zone));
        table = table.number(name, name, if is_numeric { style(name) } else { Style::Plain }, cell);
        table = table.shown_if(!hide_cluster || name != "cluster");
    }
    table.build()
}

/// A column's name says how people want its numbers.
fn style(name: &str) -> Style {
    match name.rsplit('_').next() {
        Some("hours" | "minutes" | "days" | "runs" | "jobs") => Style::Amount,
        Some("percent") => Style::Percent,
        Some("charge") => Style::Money,
        _ => Style::Plain,
    }
}

fn cell(value: AnyValue, zone: Tz) -> Cell {
    let per_second = |unit| match unit {
        TimeUnit::Milliseconds => 1_000,
        TimeUnit::Microseconds => 1_000_000,
        TimeUnit::Nanoseconds => 1_000_000_000,
    };
    match value.as_borrowed() {
        AnyValue::Null => Cell::Null,
        AnyValue::Boolean(truth) => Cell::Bool(truth),
        AnyValue::Datetime(ticks, unit, Some(_)) => Cell::time(Time(ticks.div_euclid(per_second(unit))), zone),
        AnyValue::Duration(ticks, unit) => Cell::sum(ticks as f64 / per_second(unit) as f64),
        AnyValue::Decimal(digits, _, scale) => Cell::Float(digits as f64 / 10_f64.powi(scale as i32)),
        AnyValue::List(items) => {
            let items = items.rechunk();
            let texts: Vec<String> = items.iter().map(|item| cell(item, zone).exact().into_owned()).collect();
            texts.join(",").into()
        }
        _ if value.is_float() => value.extract::<f64>().into(),
        // A job_db_inx can be too large for a signed integer, and would lose digits as a float.
        _ if value.is_integer() => value.extract::<i64>().map_or_else(|| value.to_string().into(), Cell::Int),
        _ => value.get_str().map_or_else(|| value.to_string().into(), Cell::from),
    }
}

pub fn saved(scripts: &[SqlScript]) -> Table<'_> {
    Table::of(scripts)
        .text("name", "Name", |script| &script.name)
        .text("parameters", "Parameters", |script| Vec::from_iter(script.params.iter().map(with_default)).join(" "))
        .text("description", "Description", |script| script.summary())
        .build()
}

pub fn tables() -> Table<'static> {
    Table::of(TABLES).text("table", "Table", |row| row.0).text("description", "One row for each", |row| row.2).build()
}

pub fn columns(columns: Vec<(String, String)>) -> Table<'static> {
    Table::of(columns).text("column", "Column", |row| row.0.clone()).text("type", "Type", |row| row.1.clone()).build()
}

/// What was asked, with which values, and of which time.
pub fn caption(script: &SqlScript, given: &[(String, String)], scope: &QueryScope) -> String {
    let value = |param: &Param| match given.iter().find(|(name, _)| *name == param.name) {
        Some((name, text)) => format!("{name}={}", Cell::from(text.as_str()).shown(Style::Plain)),
        None => with_default(param),
    };
    let values: Vec<String> = script.params.iter().map(value).collect();
    let values = if values.is_empty() { String::new() } else { format!(" ({})", values.join(", ")) };
    let windows = scope.clusters.iter().map(|(data, asked)| {
        let (window, zone) = (asked.unwrap_or_else(|| data.extent()), data.cluster.zone);
        format!("\nOn {} from {} to {}", data.cluster.name, window.from.spoken(zone), window.to.spoken(zone))
    });
    format!("{}{values}{}", script.summary(), windows.collect::<String>())
}

fn with_default(param: &Param) -> String {
    match &param.default {
        Some(ParamValue::Number(number)) => format!("{}={number}", param.name),
        Some(ParamValue::Text(text)) => format!("{}={text}", param.name),
        None => format!("{}=...", param.name),
    }
}
