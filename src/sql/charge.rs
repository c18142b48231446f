//! A site's own unit of charge: an SQL expression over a frame with one row for each run.

use std::collections::BTreeMap;

use polars::prelude::{AggExpr, Column, Expr, IntoColumn, NewChunkedArray, StringChunked};
use sqlparser::tokenizer::Token;

use super::query::limits::{self, with_deep_stack};
use super::site_formula::{self, columns_of, compile};
use crate::model::charge_unit::{ChargeInputs, ChargeUnit, NUMBER_INPUTS, TEXT_INPUTS};
use crate::model::cluster::Cluster;
use crate::model::error::{Error, Result};
use crate::store::Store;

/// The units that the config file has `defined`, and those that the cluster's months were closed with.
pub fn units(defined: &BTreeMap<String, String>, store: &Store, cluster: &Cluster) -> Result<Vec<ChargeUnit>> {
    let unit = |name: &String| ChargeUnit {
        name: name.into(),
        expression: defined.get(name).cloned(),
        closed: Vec::new(),
        evaluate,
    };
    let mut units: BTreeMap<&String, ChargeUnit> = defined.keys().map(|name| (name, unit(name))).collect();
    let log = match store.statement_log(&cluster.name) {
        // Without a unit in use, only statements need the log, and they report its faults themselves.
        Err(_) if defined.is_empty() => return Ok(Vec::new()),
        log => log?,
    };
    for closing in log.closed() {
        for (name, expression) in &closing.charges {
            let closed = (closing.window(cluster.zone)?, expression.clone());
            units.entry(name).or_insert_with(|| unit(name)).closed.push(closed);
        }
    }
    Ok(units.into_values().collect())
}

/// The value of `expression` for each run.
pub fn evaluate(expression: &str, inputs: &ChargeInputs) -> Result<Vec<Option<f64>>> {
    with_deep_stack(|| {
        let expr = parse(expression)?;
        let read = columns_of(&expr, &[&NUMBER_INPUTS[..], &TEXT_INPUTS].concat())?;
        let is_read = |name: &str| read.iter().any(|column| column == name);
        let mut columns = Vec::new();
        for (name, numbers) in NUMBER_INPUTS.into_iter().zip(&inputs.numbers).filter(|(name, _)| is_read(name)) {
            columns.push(Column::new(name.into(), numbers));
        }
        for (name, texts) in TEXT_INPUTS.into_iter().zip(&inputs.texts).filter(|(name, _)| is_read(name)) {
            let texts = texts.iter().map(|text| text.as_str());
            columns.push(StringChunked::from_iter_values(name.into(), texts).into_column());
        }
        site_formula::evaluate(expr, inputs.numbers[0].len(), columns)
    })
}

fn parse(expression: &str) -> Result<Expr> {
    let mut tokens = limits::tokens(expression).map_err(|error| error.at("it does not parse"))?;
    limits::check(&tokens)?;
    for token in &mut tokens {
        match token {
            // SQL has `user` and `partition` as keywords.
            Token::Word(word) if TEXT_INPUTS.contains(&word.value.to_lowercase().as_str()) => {
                word.quote_style = Some('"')
            }
            _ => {}
        }
    }
    let expr = compile(&tokens.iter().map(Token::to_string).collect::<String>())?;
    let spans_rows = |part: &Expr| match part {
        // This is how polars holds the list of an IN.
        Expr::Agg(AggExpr::Implode { .. }) => false,
        part => matches!(part, Expr::Agg(_) | Expr::Len | Expr::Over { .. }),
    };
    if (&expr).into_iter().any(spans_rows) {
        return Err(Error::new("it looks at other runs, and a run's charge must follow from that run alone")
            .hint("GREATEST(a, b) and LEAST(a, b) compare two numbers, where MAX and MIN go over all rows"));
    }
    Ok(expr)
}
