//! A query's rows, and the lists of what can be asked.

use chrono_tz::Tz;
use polars::prelude::{AnyValue, DataFrame, TimeUnit};

use super::script::{Param, ParamValue, SqlScript};
use super::{QueryScope, TABLES};
use crate::model::time::Time;
use crate::output::table::{Cell, Column, Style, Table};

/// With `hide_cluster`, people are spared a column that has one value throughout.
pub fn rows(frame: &DataFrame, zone: Tz, hide_cluster: bool) -> Table<'_> {
    let column = |name: &str| Column::new(name, name, style(name)).shown_if(!hide_cluster || name != "cluster");
    let columns = frame.columns().iter().map(|values| match column(values.name()) {
        column if values.dtype().is_numeric() => column,
        column => Column { style: Style::Plain, ..column },
    });
    let row = move |row| {
        frame.columns().iter().map(|values| values.get(row).map_or(Cell::Null, |value| cell(value, zone))).collect()
    };
    Table::new(columns.collect(), (0..frame.height()).map(row))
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
    let row = |script: &SqlScript| {
        let params: Vec<String> = script.params.iter().map(with_default).collect();
        vec![script.name.as_str().into(), params.join(" ").into(), script.summary().into()]
    };
    let columns = [("name", "Name"), ("parameters", "Parameters"), ("description", "Description")];
    Table::new(text_columns(&columns), scripts.iter().map(row))
}

pub fn tables() -> Table<'static> {
    let rows = TABLES.map(|(name, _, about)| vec![name.into(), about.into()]);
    Table::new(text_columns(&[("table", "Table"), ("description", "One row for each")]), rows)
}

pub fn columns(columns: Vec<(String, String)>) -> Table<'static> {
    let rows = columns.into_iter().map(|(name, kind)| vec![name.into(), kind.into()]);
    Table::new(text_columns(&[("column", "Column"), ("type", "Type")]), rows)
}

fn text_columns(columns: &[(&str, &str)]) -> Vec<Column> {
    columns.iter().map(|(name, heading)| Column::text(name, heading)).collect()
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
