//! The file that `sacctmgr dump` writes: lines such as `Account - 'physics':Fairshare=40`.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

use super::{ADVICE, Updates, options};
use crate::model::Text;
use crate::model::association::{AssocKey, Association, ROOT};
use crate::model::error::{Error, Result};
use crate::model::qos::Qos;
use crate::source::input::Input;
use crate::source::lines::{each_line, quoted};
use crate::source::outlet::Outlet;
use crate::source::table;

static ENTRY: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^((?i-u)cluster|parent|account|user|qos)[ \t]*-[ \t]*(.*)$").expect("a valid pattern")
});

pub fn is_dump(head: &str) -> bool {
    head.split(['\n', '\r']).any(|line| ENTRY.is_match(line.trim()) && !line.contains('|'))
}

/// The part of the file that one `Cluster` line opens.
#[derive(Default)]
struct Section {
    cluster: String,
    /// `None` after a `Parent` line that could not be followed.
    parent: Option<Text>,
    listed: BTreeSet<AssocKey>,
    is_whole: bool,
}

struct Reader<'u, 'a> {
    updates: &'u mut Updates<'a>,
    sections: Vec<Section>,
    /// From 25.05 these come first, before the cluster is known.
    qos: Vec<Qos>,
}

pub fn read(input: Input, updates: &mut Updates, outlet: &mut Outlet) -> Result<()> {
    let name = input.name.clone();
    let mut reader = Reader { updates, sections: Vec::new(), qos: Vec::new() };
    each_line(input, |line| match line.text.trim() {
        text if text.is_empty() || text.starts_with('#') => Ok(()),
        text => reader.line(text).or_else(|error| {
            // What was skipped is not known to be gone.
            if let Some(section) = reader.sections.last_mut() {
                section.is_whole = false;
            }
            (outlet.bad_row)(error.at(line))
        }),
    })?;
    if reader.sections.is_empty() {
        return Err(Error::new(format!("{name} has no Cluster line")).hint(ADVICE));
    }
    for section in reader.sections {
        let update = reader.updates.of(&section.cluster);
        if section.is_whole {
            update.keep_only(&section.listed);
        }
        for qos in &reader.qos {
            let known = update.qos(&qos.name);
            let flags = if options::is_same_list(&known.flags, &qos.flags) { &known.flags } else { &qos.flags };
            *known = Qos { id: known.id, flags: flags.clone(), ..qos.clone() };
        }
    }
    Ok(())
}

impl Reader<'_, '_> {
    fn line(&mut self, text: &str) -> Result<()> {
        let entry = ENTRY.captures(text).ok_or_else(|| {
            Error::new(format!("{} does not begin with Cluster, Parent, Account, User or QOS", quoted(text)))
        })?;
        let (kind, (name, options)) = (entry[1].to_lowercase(), split(&entry[2])?);
        if kind == "qos" {
            let mut qos = Qos { name: name.into(), priority: Some(0), ..Qos::default() };
            options.iter().try_for_each(|(name, value)| options::set_qos(&mut qos, name, value))?;
            self.qos.push(qos);
            return Ok(());
        }
        if kind == "cluster" {
            let cluster = name.to_owned();
            self.sections.push(Section { cluster, parent: Some(ROOT.into()), is_whole: true, ..Section::default() });
        }
        let section = self.sections.last_mut().ok_or_else(|| Error::new("no Cluster line comes before this"))?;
        if kind == "parent" {
            let is_defined = name == ROOT || section.listed.contains(&AssocKey::of_account(name));
            section.parent = is_defined.then(|| name.into());
            let undefined = || Error::new(format!("the parent {} is not defined on an earlier line", quoted(name)));
            return section.parent.as_ref().map(drop).ok_or_else(undefined);
        }
        let parent = section.parent.as_ref().ok_or_else(|| Error::new("its Parent line could not be read"))?;
        let partition = options.iter().find(|(name, _)| table::key(name) == "partition").map_or("", |found| found.1);
        let mut row = match kind.as_str() {
            "cluster" => Association::plain(AssocKey::of_account(ROOT)),
            "user" => Association::plain(AssocKey::new(parent, name, partition)),
            _ if name == ROOT => return Ok(()),
            _ => Association { parent: parent.clone(), ..Association::plain(AssocKey::of_account(name)) },
        };
        options.iter().try_for_each(|(name, value)| options::set_association(&mut row, name, value))?;
        section.listed.insert(row.key());
        let known = self.updates.of(&section.cluster).association(&row.key());
        for (new, old) in [(&mut row.qos, &known.qos), (&mut row.delta_qos, &known.delta_qos)] {
            if options::is_same_list(new, old) {
                new.clone_from(old);
            }
        }
        // A dump names only the default account, where slurmdbd marks one of the user's associations in it.
        if !row.is_user() || (row.is_default && !row.partition.is_empty() && known.id.is_some()) {
            row.is_default = known.is_default;
        }
        *known = Association { id: known.id, created: known.created, ..row };
        Ok(())
    }
}

type Options<'a> = Vec<(&'a str, &'a str)>;

/// `'name':Key=value:Key='value'`. Nothing is escaped, and a colon also stands in `gres/gpu:a100=2` and `1:00:00`.
fn split(text: &str) -> Result<(&str, Options<'_>)> {
    let (name, mut rest) = value(text, "")?;
    let mut options = Vec::new();
    while let Some(option) = rest.strip_prefix(':').filter(|option| !option.trim().is_empty()) {
        let (key, text) =
            option.split_once('=').ok_or_else(|| Error::new(format!("{} is not Key=value", quoted(option))))?;
        let found;
        (found, rest) = value(text, key)?;
        options.push((key.trim(), found));
    }
    if name.is_empty() { Err(Error::new("the line has no name")) } else { Ok((name, options)) }
}

/// The value that `text` begins with, and what follows it.
fn value<'a>(text: &'a str, key: &str) -> Result<(&'a str, &'a str)> {
    let opens_option = |rest: &str| {
        let name = rest.strip_prefix(':').map(|rest| rest.trim_start().trim_start_matches(char::is_alphabetic));
        name.is_some_and(|after| after.is_empty() || after.trim_start_matches(['+', '-']).starts_with('='))
    };
    if let Some(quote) = text.chars().next().filter(|first| ['\'', '"'].contains(first)) {
        let inside = &text[1..];
        let closes = |rest: &str| rest.is_empty() || opens_option(rest) || rest.trim_start().starts_with('#');
        let end = inside.match_indices(quote).map(|(at, _)| at).find(|at| closes(&inside[at + 1..]));
        let end = end.ok_or_else(|| Error::new(format!("the quote in {} is not closed", quoted(text))))?;
        return Ok((&inside[..end], &inside[end + 1..]));
    }
    let text = &text[..text.find(" #").unwrap_or(text.len())];
    // In a list of TRES, an entry is not over before its equals sign.
    let is_within_entry = |before: &str| {
        table::key(key).contains("tres") && before.rsplit([',', '=']).next().is_some_and(|last| last.contains('/'))
    };
    let mut colons = text.match_indices(':').map(|(at, _)| at);
    let end = colons.find(|&at| opens_option(&text[at..]) && !is_within_entry(&text[..at])).unwrap_or(text.len());
    Ok((text[..end].trim(), &text[end..]))
}
