//! Rate sheets.

use std::path::Path;

use rust_decimal::Decimal;

use super::budgets::entry::{KnownClusters, date};
use super::sheet::{Faults, OtherColumns, Sheet, SheetRow};
use crate::model::Text;
use crate::model::cluster::Cluster;
use crate::model::error::{Error, Result};
use crate::model::rates::{Rate, Rates};

/// Far above any real rate, in any currency.
const MOST: f64 = 1e9;

pub fn open(path: &Path) -> Result<Sheet> {
    let sheet = Sheet::read(
        path,
        &["tres", "rate"],
        &["partition", "qos", "account", "from", "cluster"],
        OtherColumns::Checked,
    )?;
    if sheet.rows().next().is_none() {
        return Err(Error::new("there is no row below the header").at(&sheet.name));
    }
    Ok(sheet)
}

/// The sound rows that are about the first of `clusters`. Rows about the others are checked as well.
pub fn read(sheet: &Sheet, clusters: &[&Cluster], faults: &mut Faults) -> Rates {
    let (clusters, mut rates) = (KnownClusters::new(clusters), Rates::default());
    for row in sheet.rows() {
        if faults.is_full() {
            break;
        }
        let Some((account, rate)) = rate(&row, &clusters, faults) else { continue };
        let alike = rates.0.entry(account).or_default();
        let key = |rate: &Rate| (rate.tres.clone(), rate.partition.to_lowercase(), rate.qos.to_lowercase(), rate.from);
        match alike.iter().find(|other| key(other) == key(&rate)) {
            Some(other) => faults.add(
                row.line,
                Error::new(format!("this rate ties with that on line {}, which is for the same use", other.line))
                    .hint("remove one, or give the newer one a date in `from`"),
            ),
            None => alike.push(rate),
        }
    }
    rates
}

/// With its account. `None` for a row that has a fault, or is about other clusters.
fn rate(row: &SheetRow, clusters: &KnownClusters, faults: &mut Faults) -> Option<(Text, Rate)> {
    let line = row.line;
    let name = |column| Some(row.text(column)).filter(|&name| name != "*").unwrap_or_default();
    let named = faults.check(line, clusters.named(name("cluster")));
    let scope = named.clone().filter(|named| !named.is_empty()).unwrap_or_else(|| clusters.everyone());
    let tres = match row.word("tres") {
        word if word.is_empty() => Err(Error::new("tres is empty").hint("write cpu, gpu, mem or another TRES")),
        word => clusters.tres(&word, &scope),
    };
    let account = match name("account") {
        "" => Ok(Text::default()),
        account => clusters.account(account, &scope),
    };
    let (tres, account) = (faults.check(line, tres), faults.check(line, account));
    let from = faults.check(line, date(row, "from", clusters[KnownClusters::OWN].zone));
    let price = faults.check(line, price(row))?;
    let rate =
        Rate { line, tres: tres?, partition: name("partition").into(), qos: name("qos").into(), from: from?, price };
    named.and(account).filter(|_| scope.contains(&KnownClusters::OWN)).map(|account| (account, rate))
}

fn price(row: &SheetRow) -> Result<Decimal> {
    let text = row.text("rate");
    match row.number("rate")? {
        None => Err(Error::new("rate is empty").hint("write 0 for what is free")),
        Some(rate) if rate < 0.0 => Err(Error::new(format!("the rate {text} is negative"))),
        Some(rate) if rate > MOST => Err(Error::new(format!("the rate {text} is too large"))),
        // Fifteen digits are those that were typed, and leave out what a spreadsheet's formula adds.
        Some(rate) => Decimal::from_scientific(&format!("{:.14e}", rate.abs()))
            .map(|rate| rate.normalize())
            .map_err(|_| Error::new(format!("the rate {text} has too many decimals"))),
    }
}
