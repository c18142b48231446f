//! The sheet of each account's addresses.

use std::collections::BTreeMap;
use std::path::Path;

use super::budgets::entry::KnownClusters;
use super::sheet::{OtherColumns, Sheet};
use crate::model::Text;
use crate::model::cluster::Cluster;
use crate::model::error::{Error, Result};

#[derive(Debug, Default)]
pub struct Contacts {
    addresses: BTreeMap<Text, Vec<String>>,
    /// The sheet's further columns, such as a cost centre.
    pub columns: Vec<ContactColumn>,
}

#[derive(Debug)]
pub struct ContactColumn {
    pub heading: String,
    /// By account: each different text of its rows.
    pub values: BTreeMap<Text, Vec<String>>,
}

impl Contacts {
    /// Also gives what the reader should know. An account may have several rows.
    pub fn read(path: &Path, clusters: &[&Cluster]) -> Result<(Self, Vec<String>)> {
        let sheet = Sheet::read(path, &["account", "email"], &[], OtherColumns::Kept)?;
        let clusters = KnownClusters::new(clusters);
        let (mut contacts, mut faults) = (Self::default(), sheet.faults());
        for row in sheet.rows() {
            if faults.is_full() {
                break;
            }
            let account = faults.check(row.line, clusters.account(row.text("account"), &clusters.everyone()));
            let Some((account, addresses)) = account.zip(faults.check(row.line, addresses(row.text("email")))) else {
                continue;
            };
            for address in addresses {
                add_once(&mut contacts.addresses, &account, address);
            }
            for (place, (heading, text)) in row.kept().enumerate() {
                if place == contacts.columns.len() {
                    contacts.columns.push(ContactColumn { heading: heading.into(), values: BTreeMap::new() });
                }
                add_once(&mut contacts.columns[place].values, &account, text);
            }
        }
        faults.finish()?;
        Ok((contacts, sheet.notes))
    }

    /// Joined by commas, as mail programs take them. Empty if the account has none.
    pub fn of(&self, account: &str) -> String {
        self.addresses.get(account).map(|addresses| addresses.join(",")).unwrap_or_default()
    }
}

fn add_once(texts: &mut BTreeMap<Text, Vec<String>>, account: &Text, text: &str) {
    let known = texts.entry(account.clone()).or_default();
    if !text.is_empty() && !known.iter().any(|known| known == text) {
        known.push(text.into());
    }
}

/// Reads `a@example.org, b@example.org`, and `Name <a@example.org>` as mail programs copy it.
fn addresses(cell: &str) -> Result<Vec<&str>> {
    let words = cell.split(|c: char| c.is_whitespace() || ",;<>".contains(c)).filter(|word| !word.is_empty());
    let words = words.filter(|word| !cell.contains('<') || word.contains('@'));
    // A script hands it on to a mail program, which would take a leading dash for an option.
    let is_address = |word: &str| {
        word.starts_with(char::is_alphanumeric)
            && word.chars().all(|c| c.is_alphanumeric() || "@._+-='".contains(c))
            && word.split_once('@').is_some_and(|(_, host)| !host.is_empty() && !host.contains('@'))
    };
    let addresses: Vec<&str> = words.map(|word| word.trim_start_matches("mailto:")).collect();
    if addresses.iter().all(|word| is_address(word)) && addresses.is_empty() == cell.is_empty() {
        return Ok(addresses);
    }
    Err(Error::new(format!("'{cell}' is not a list of mail addresses")).hint("write a@example.org, b@example.org"))
}
