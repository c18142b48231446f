//! A sheet of hand-set factors or shares.

use std::collections::BTreeMap;
use std::path::Path;

use super::sheet::{OtherColumns, Sheet, SheetRow};
use crate::model::association::{AssocKey, Shares};
use crate::model::error::{Error, Result};
use crate::model::plan::{MOST_SHARES, check_name, spoken};

pub enum GivenValues<K> {
    Factors(Vec<(K, f64)>),
    Shares(Vec<(K, Shares)>),
}

enum Given {
    Factor(f64),
    Shares(Shares),
}

/// The row that gives an association its value.
#[derive(Clone, Copy)]
struct Setter {
    line: usize,
    names_partition: bool,
}

/// The values, and what the reader should know. `find` gives the associations that a row's names stand for.
pub fn read<K: Copy + Ord>(
    path: &Path,
    find: impl Fn(&AssocKey) -> Result<Vec<K>>,
) -> Result<(GivenValues<K>, Vec<String>)> {
    let sheet = Sheet::read(path, &["account"], &["user", "partition", "fairshare", "shares"], OtherColumns::Checked)?;
    let mut faults = sheet.faults();
    let (mut factors, mut shares, mut setters) = (Vec::new(), Vec::new(), BTreeMap::new());
    // A row that names a partition beats the one for all of the user's.
    let mut rows: Vec<SheetRow> = sheet.rows().collect();
    rows.sort_by_key(|row| row.text("partition").is_empty());
    for row in rows {
        if faults.is_full() {
            break;
        }
        let key = AssocKey::new(row.text("account"), row.text("user"), row.text("partition"));
        let found = faults.check(row.line, check(&key).and_then(|()| find(&key)));
        let Some((given, found)) = faults.check(row.line, given(&row)).zip(found) else { continue };
        let this = Setter { line: row.line, names_partition: !key.partition.is_empty() };
        for assoc in found {
            let first = *setters.entry(assoc).or_insert(this);
            if first.line == this.line {
                match given {
                    Given::Factor(factor) => factors.push((assoc, factor)),
                    Given::Shares(count) => shares.push((assoc, count)),
                }
            } else if first.names_partition == this.names_partition {
                faults.add(row.line, Error::new(format!("line {} also sets {}", first.line, spoken(&key))));
            }
        }
    }
    faults.finish()?;
    let values = match (factors.is_empty(), shares.is_empty()) {
        (false, true) => Ok(GivenValues::Factors(factors)),
        (true, false) => Ok(GivenValues::Shares(shares)),
        (true, true) => Err(Error::new("there is no row below the header")),
        (false, false) => Err(Error::new("some rows give a fairshare and others shares").hint("make a plan for each")),
    };
    Ok((values.map_err(|error| error.at(&sheet.name))?, sheet.notes))
}

fn check(key: &AssocKey) -> Result<()> {
    if key.account.is_empty() {
        return Err(Error::new("the row names no account"));
    } else if key.user.is_empty() && !key.partition.is_empty() {
        return Err(Error::new("the row names a partition but no user").hint("only a user's association has one"));
    }
    check_name("account", &key.account).and(check_name("user", &key.user)).and(check_name("partition", &key.partition))
}

fn given(row: &SheetRow) -> Result<Given> {
    let factor = row.fraction("fairshare").transpose().or_else(|| row.number("fairshare").transpose()).transpose()?;
    match (factor, row.word("shares").as_str()) {
        (None, "") => Err(Error::new("the row has no value in a column named fairshare or shares")),
        (Some(factor), "") if (0.0..=1.0).contains(&factor) => Ok(Given::Factor(factor.abs())),
        (Some(_), "") => Err(Error::new(format!("the fairshare {} is not between 0 and 1", row.text("fairshare")))
            .hint("a fairshare is a factor; whole numbers go in a column named shares")),
        (Some(_), _) => Err(Error::new("the row gives both a fairshare and shares")),
        (None, "parent") => Ok(Given::Shares(Shares::Parent)),
        (None, text) => row
            .number("shares")?
            .filter(|count| count.fract() == 0.0 && (0.0..=MOST_SHARES as f64).contains(count))
            .map(|count| Given::Shares(Shares::Count(count as u32)))
            .ok_or_else(|| Error::new(format!("the shares {text} are not a whole number from 0 to {MOST_SHARES}"))),
    }
}
