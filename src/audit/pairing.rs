//! Finds the association that each row of a listing means, though names may be cut short and partitions left out.

use std::collections::BTreeMap;

use crate::model::association::ROOT;
use crate::model::error::{Error, Result};
use crate::model::listing::{Label, ShareRow, Sshare};
use crate::model::tree::{AssocIndex, Tree};

pub struct Pairing<'a> {
    /// By `AssocIndex`.
    pub rows: Vec<Option<&'a ShareRow>>,
    /// The rows that mean no association in the tree.
    pub strangers: Vec<&'a ShareRow>,
    /// The first row that only its usage tells from another of the same user.
    pub guessed: Option<&'a ShareRow>,
}

/// The live associations by account, then by user.
type Names<'a> = BTreeMap<&'a str, BTreeMap<&'a str, Vec<AssocIndex>>>;

/// `usage` is ours, by association.
pub fn pair<'a>(listing: &'a Sshare, cluster: &str, tree: &Tree, usage: &[f64]) -> Result<Pairing<'a>> {
    let mut names = Names::new();
    for assoc in tree.walk() {
        let association = tree.association(assoc);
        names.entry(&association.account).or_default().entry(&association.user).or_default().push(assoc);
    }
    let mut pairing = Pairing { rows: vec![None; tree.size()], strangers: Vec::new(), guessed: None };
    // The accounts that the row is indented under, each with its depth.
    let mut above: Vec<(usize, Option<AssocIndex>)> = Vec::new();
    for row in &listing.rows {
        above.truncate(above.partition_point(|(depth, _)| *depth < row.depth));
        let mut free = candidates(&names, row);
        let partition_fits =
            |assoc| row.partition.as_ref().is_none_or(|label| label.fits(&tree.association(assoc).partition));
        free.retain(|&assoc| partition_fits(assoc));
        // Any other row may be that of an association which the store has yet to learn of.
        if let (&[Tree::ROOT], Some(earlier)) = (free.as_slice(), pairing.rows[Tree::ROOT]) {
            return Err(Error::new(format!("a second listing begins here, after that of line {}", earlier.line))
                .at(format!("{}:{}", listing.origin, row.line))
                .hint("give one listing at a time"));
        }
        free.retain(|&assoc| pairing.rows[assoc].is_none());
        let parent = above.last().and_then(|(_, assoc)| *assoc);
        // sshare lists siblings by name, but a user's partitions in no fixed order.
        let likeness = |assoc: AssocIndex| {
            let association = tree.association(assoc);
            let other_shares = row.shares.is_some_and(|shares| shares != association.shares);
            (tree[assoc].parent != parent, other_shares, &association.account, &association.user)
        };
        let distance = |assoc: AssocIndex| (usage[assoc] - row.raw_usage).abs();
        let best = free
            .iter()
            .copied()
            .min_by(|&a, &b| likeness(a).cmp(&likeness(b)).then(distance(a).total_cmp(&distance(b))));
        match best {
            Some(assoc) => pairing.rows[assoc] = Some(row),
            None => pairing.strangers.push(row),
        }
        if best.is_some_and(|best| free.iter().any(|&other| other != best && likeness(other) == likeness(best))) {
            pairing.guessed.get_or_insert(row);
        }
        above.extend(row.user.text.is_empty().then_some((row.depth, best)));
    }
    pairing.refuse_foreign(listing, cluster, tree).map(|()| pairing)
}

/// The associations whose account and user fit the row's.
fn candidates(names: &Names, row: &ShareRow) -> Vec<AssocIndex> {
    fn fitting<'a, T>(map: &'a BTreeMap<&str, T>, label: &'a Label) -> impl Iterator<Item = &'a T> {
        let from = (std::ops::Bound::Included(label.stem()), std::ops::Bound::Unbounded);
        map.range::<str, _>(from)
            .take_while(|(name, _)| if label.is_cut { name.starts_with(label.stem()) } else { **name == label.text })
            .filter(|(name, _)| label.fits(name))
            .map(|(_, value)| value)
    }
    fitting(names, &row.account).flat_map(|users| fitting(users, &row.user)).flatten().copied().collect()
}

impl Pairing<'_> {
    /// Most listings do not name their cluster, but two clusters share little beside `root`.
    fn refuse_foreign(&self, listing: &Sshare, cluster: &str, tree: &Tree) -> Result<()> {
        let known = self.rows.iter().flatten().filter(|row| row.account.text != ROOT).count();
        let unknown: Vec<&&ShareRow> = self.strangers.iter().filter(|row| row.account.text != ROOT).collect();
        let unlisted =
            tree.walk().filter(|&assoc| self.rows[assoc].is_none() && tree.association(assoc).account != ROOT);
        if known >= unknown.len().min(unlisted.count()) {
            return Ok(());
        }
        Err(Error::new(format!(
            "{} seems to be from another cluster: {} of its {} associations are not in {cluster}, such as that of line {}",
            listing.origin,
            unknown.len(),
            listing.rows.len(),
            unknown[0].line
        ))
        .hint("choose the cluster with --cluster, and give the listing's time with --at"))
    }
}
