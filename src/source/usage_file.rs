//! Raw usage that was summed elsewhere, as `queries/spark/usage.py` writes it.

use std::path::Path;

use super::sheet::{OtherColumns, Sheet, SheetRow};
use crate::model::association::AssocKey;
use crate::model::cluster::Cluster;
use crate::model::error::{Error, Result};
use crate::model::time::Time;
use crate::model::tree::AssocIndex;

const FORMAT_VERSION: f64 = 1.0;
const REQUIRED: [&str; 4] = ["account", "user", "at", "own_raw_usage"];
const OPTIONAL: [&str; 4] = ["cluster", "partition", "own_settled_usage", "format_version"];

pub struct UsageFile {
    pub at: Time,
    /// By `AssocIndex`: the association's own raw usage, and the part of it from before the last calculation period.
    pub own: Vec<(f64, f64)>,
}

/// The rows of `cluster`. Every association needs one: a missing row would pass for an idle user.
pub fn read(path: &Path, cluster: &Cluster) -> Result<UsageFile> {
    let sheet = Sheet::read(path, &REQUIRED, &OPTIONAL, OtherColumns::Kept)?;
    let refused = |error: Error| error.at(&sheet.name);
    let versions = sheet.rows().filter_map(|row| row.number("format_version").ok().flatten());
    if let Some(version) = versions.reduce(f64::max).filter(|&version| version > FORMAT_VERSION) {
        return Err(refused(Error::too_new(version, FORMAT_VERSION)));
    }
    let (mut faults, mut at, mut own) = (sheet.faults(), None, vec![None; cluster.roster.histories().len()]);
    let is_ours =
        |row: &SheetRow| ["", &cluster.name].iter().any(|ours| name(row, "cluster").eq_ignore_ascii_case(ours));
    for row in sheet.rows().filter(is_ours) {
        let Some(Some((assoc, time, amounts))) = faults.check(row.line, entry(&row, cluster)) else { continue };
        if *at.get_or_insert(time) != time {
            faults.add(row.line, Error::new("at: the instant differs from the first row's"));
        } else if own[assoc].replace(amounts).is_some() {
            faults.add(row.line, Error::new("the association has an earlier row"));
        }
    }
    faults.finish()?;
    let at = at.ok_or_else(|| refused(Error::new(format!("it has no rows for {}", cluster.name))))?;
    let tree = cluster.roster.tree_at(at);
    if let Some(missing) = tree.walk().find(|&assoc| own[assoc].is_none()) {
        let error = Error::new(format!("it has no row for {}", label(&tree.association(missing).key())));
        return Err(refused(error.hint("it is cut short, or older than the store's tree: run the job again")));
    }
    Ok(UsageFile { at, own: own.into_iter().map(Option::unwrap_or_default).collect() })
}

type Entry = (AssocIndex, Time, (f64, f64));

/// Nothing for the row of the runs that no one pays for.
fn entry(row: &SheetRow, cluster: &Cluster) -> Result<Option<Entry>> {
    let empty = |column| Error::new(format!("{column}: it is empty"));
    let total = row.number("own_raw_usage")?.ok_or_else(|| empty("own_raw_usage"))?;
    let key = AssocKey::new(name(row, "account"), name(row, "user"), name(row, "partition"));
    if key == AssocKey::default() && total == 0.0 {
        return Ok(None);
    }
    let unknown = || Error::new(format!("{} has no association {}", cluster.name, label(&key)));
    let lower = || AssocKey::new(&key.account.to_lowercase(), &key.user.to_lowercase(), &key.partition);
    let assoc = cluster.roster.find(&key).or_else(|| cluster.roster.find(&lower())).ok_or_else(unknown)?;
    let at = row.time("at", cluster.zone)?.ok_or_else(|| empty("at"))?;
    // An adopted reading can leave an account's own part below zero, by what sshare rounds away.
    match row.number("own_settled_usage")?.unwrap_or(total) {
        _ if total < 0.0 && !key.user.is_empty() => Err(Error::new("own_raw_usage: it is negative")),
        settled => Ok(Some((assoc, at, (total, settled)))),
    }
}

/// Without the quote that keeps a spreadsheet from running it.
fn name<'a>(row: &SheetRow<'a>, column: &str) -> &'a str {
    let text = row.text(column);
    text.strip_prefix('\'').filter(|rest| rest.starts_with(['=', '+', '-', '@'])).unwrap_or(text)
}

fn label(key: &AssocKey) -> String {
    [&key.account, &key.user, &key.partition].map(|name| name.as_str()).join("/").trim_end_matches('/').to_owned()
}
