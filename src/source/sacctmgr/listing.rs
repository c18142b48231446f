//! What `sacctmgr -P show assoc` and `sacctmgr -P show qos` print, with any columns.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::{ADVICE, Update, Updates, options};
use crate::model::Text;
use crate::model::association::{AssocKey, Association, ROOT};
use crate::model::error::{Error, Result};
use crate::source::input::Input;
use crate::source::lines::{BadRow, each_line};
use crate::source::outlet::Outlet;
use crate::source::table::{self, Header, ListingRow};

const NAMES: &str = "cluster account user partition share fairshare id parentname parname parentid parid priority qos \
                     defqos defacct name flags gracetime preempt preemptmode usagefactor usagethres descr org admin";

pub struct Listing {
    file: String,
    header: Rc<Header>,
    rows: Vec<ListingRow>,
    /// No row was skipped.
    is_whole: bool,
}

impl Listing {
    pub fn read(input: Input, bad_row: &mut BadRow) -> Result<Self> {
        let (file, mut header, mut rows, mut is_whole) = (input.name.clone(), None::<Rc<Header>>, Vec::new(), true);
        let headless =
            || Error::new(format!("{file}:1: this is neither a dump nor a header of sacctmgr's")).hint(ADVICE);
        each_line(input, |line| {
            let Some(header) = &header else {
                header = read_header(line.text).map(Rc::new);
                return if header.is_none() && resembles_row(line.text) { Err(headless()) } else { Ok(()) };
            };
            let row = header.row(line.number, line.text);
            is_whole &= row.is_ok();
            row.map(|row| rows.extend(row)).or_else(|error| bad_row(error.at(line)))
        })?;
        let listing = Self { header: header.ok_or_else(headless)?, file, rows, is_whole };
        let is_of_associations = listing.header.has("Account") && listing.header.has("User");
        if !listing.is_of_qos() && !is_of_associations {
            return Err(Error::new(format!("{} has neither Account and User, nor the Name of a QOS", listing.file))
                .hint(ADVICE));
        }
        Ok(listing)
    }

    pub fn is_of_qos(&self) -> bool {
        self.header.has("Name") && !self.header.has("Account")
    }

    pub fn names_clusters(&self) -> bool {
        self.header.has("Cluster")
    }

    /// A copy of `old` with the row's values.
    fn laid_over<T: Clone>(&self, row: &ListingRow, old: &T, set: fn(&mut T, &str, &str) -> Result<()>) -> Result<T> {
        let mut new = old.clone();
        let laid =
            self.header.names.iter().zip(&row.fields).try_for_each(|(name, cell)| set(&mut new, name, cell.trim()));
        laid.map(|()| new).map_err(|error| error.at(self.place(row)))
    }

    fn place(&self, row: &ListingRow) -> String {
        format!("{}:{}", self.file, row.line)
    }

    pub fn apply(&self, updates: &mut Updates, outlet: &mut Outlet) -> Result<()> {
        let default = outlet.clusters.default.clone();
        let mut implied: Vec<String> = updates.clusters.keys().cloned().collect();
        if implied.is_empty() && self.is_of_qos() {
            // QOS belong to the database, not to one of its clusters.
            implied.extend(updates.stored.keys().cloned());
        }
        if implied.is_empty() || outlet.clusters.only_default || (implied.len() > 1 && !self.is_of_qos()) {
            implied = vec![default];
        }
        if self.is_of_qos() {
            return implied.iter().try_for_each(|cluster| self.apply_qos(updates.of(cluster), outlet.bad_row));
        }
        let mut by_cluster = BTreeMap::<&str, Vec<&ListingRow>>::new();
        for row in &self.rows {
            let named = Some(row.text("Cluster")).filter(|name| !name.is_empty());
            by_cluster.entry(named.unwrap_or(&implied[0])).or_default().push(row);
        }
        if !self.header.has("Share") && !self.header.has("Fairshare") {
            outlet.notes.push(format!("{} has no Share column, so a new association gets 1 share", self.file));
        }
        by_cluster.iter().try_for_each(|(cluster, rows)| self.apply_tree(rows, updates.of(cluster), outlet.bad_row))
    }

    fn apply_qos(&self, update: &mut Update, bad_row: &mut BadRow) -> Result<()> {
        for row in &self.rows {
            let name = row.text("Name");
            match self.laid_over(row, &Default::default(), options::set_qos) {
                Ok(_) if name.is_empty() => bad_row(Error::new("the QOS has no name").at(self.place(row)))?,
                Ok(_) => {
                    let known = update.qos(name);
                    *known = self.laid_over(row, known, options::set_qos)?;
                }
                Err(error) => bad_row(error)?,
            }
        }
        Ok(())
    }

    fn apply_tree(&self, rows: &[&ListingRow], update: &mut Update, bad_row: &mut BadRow) -> Result<()> {
        let (parents, mut is_whole) = (parents(rows), self.is_whole);
        let stored = update.known.associations.iter();
        let by_partition: BTreeSet<AssocKey> = stored
            .filter(|(key, _)| !key.partition.is_empty() && !self.header.has("Partition"))
            .map(|(key, _)| AssocKey::new(&key.account, &key.user, ""))
            .collect();
        let mut listed = BTreeMap::<AssocKey, Association>::new();
        // Without the partition, it cannot be told which of a user's associations a row is.
        for row in rows.iter().filter(|row| !by_partition.contains(&key_of(row))) {
            let key = key_of(row);
            let old = update.known.associations.get(&key).cloned().unwrap_or_else(|| Association::plain(key.clone()));
            let fault = |cause: &str| Error::new(cause).at(self.place(row));
            let read = self.laid_over(row, &old, options::set_association).and_then(|new| match listed.get(&key) {
                _ if key.account.is_empty() => Err(fault("the row has no account")),
                Some(earlier) if earlier.shares != new.shares => Err(fault("an earlier row has the same names")
                    .hint("list Cluster and Partition too, and leave out deleted associations")),
                _ => Ok(new),
            });
            match read {
                Ok(mut new) => {
                    if let Some(parent) = parents.get(&key.account).filter(|_| key.user.is_empty()) {
                        new.parent.clone_from(parent);
                    }
                    listed.insert(key, new);
                }
                Err(error) => {
                    is_whole = false;
                    bad_row(error)?;
                }
            }
        }
        for (key, row) in &listed {
            let account = AssocKey::of_account(&key.account);
            let is_new = !update.known.associations.contains_key(&account);
            if is_new && key.account != ROOT && !parents.contains_key(&key.account) {
                update.unplaced.insert(key.account.clone());
            }
            update.association(&account);
            let known = update.association(key);
            *known = own_part(row, known, listed.get(&AssocKey::of_account(&row.parent)));
        }
        // A list that was filtered by account or user lacks the root, the other accounts or their users.
        let has_members = listed.keys().any(|key| key.account != ROOT && !key.user.is_empty());
        if is_whole && by_partition.is_empty() && has_members && listed.contains_key(&AssocKey::of_account(ROOT)) {
            update.keep_only(&listed.into_keys().collect());
        }
        Ok(())
    }
}

fn key_of(row: &ListingRow) -> AssocKey {
    AssocKey::new(row.text("Account"), row.text("User"), row.text("Partition"))
}

/// Each account's parent, from its name, its id or the indentation, where the list has any of them.
fn parents(rows: &[&ListingRow]) -> BTreeMap<Text, Text> {
    let accounts = || rows.iter().filter(|row| row.text("User").is_empty());
    let by_id: BTreeMap<&str, &str> = accounts().map(|row| (row.text("ID"), row.text("Account"))).collect();
    let (mut parents, mut path) = (BTreeMap::new(), Vec::<(usize, &str)>::new());
    for row in accounts() {
        let (account, depth) = (row.text("Account"), row.indentation("Account"));
        path.retain(|(above, _)| *above < depth);
        let either = |names: [&str; 2]| names.map(|name| row.text(name)).into_iter().find(|text| !text.is_empty());
        let with_id = either(["ParentID", "ParID"]).and_then(|id| by_id.get(id).copied());
        let parent = either(["ParentName", "ParName"]).or(with_id).or(path.last().map(|(_, name)| *name));
        parents.extend(parent.map(|parent| (account.into(), parent.into())));
        path.push((depth, account));
    }
    parents.remove(ROOT);
    parents
}

/// A table in fixed columns is not taken, since it cuts values short.
fn read_header(line: &str) -> Option<Header> {
    let is_known = |name: &str| {
        let key = table::key(name);
        options::is_limit(&key) || NAMES.split(' ').any(|known| known == key)
    };
    Header::read(line, None, is_known).filter(|found| !found.dialect.delimiter.trim().is_empty() || line.contains('\t'))
}

/// Whether a line before any header is data, rather than a title or a prompt.
fn resembles_row(line: &str) -> bool {
    line.starts_with(char::is_lowercase) && line.split('|').filter(|cell| !cell.is_empty()).count() > 2
}

/// `show assoc` prints what a row inherits as if it were its own. This takes that out, unless it is known to be.
fn own_part(listed: &Association, known: &Association, parent: Option<&Association>) -> Association {
    let mut own = Association { deleted: false, ..listed.clone() };
    let Some(parent) = parent else { return own };
    own.limits.0.retain(|limit, value| {
        let has_it = |row: &Association| row.limits.0.get(limit) == Some(value);
        !options::is_inherited(*limit) || !has_it(parent) || has_it(known)
    });
    if own.priority == parent.priority && own.priority != known.priority {
        own.priority = None;
    }
    if own.default_qos == parent.default_qos && own.default_qos != known.default_qos {
        own.default_qos.clear();
    }
    if own.qos != known.qos && (options::is_same_list(&own.qos, &parent.qos) || !own.delta_qos.is_empty()) {
        own.qos.clear();
    }
    own
}
