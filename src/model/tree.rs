//! The association tree, at one instant and through time.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use foldhash::HashMap;

use super::Text;
use super::association::history::{AssocHistory, AssocState, PastStates};
use super::association::{AssocKey, Association, ROOT, Shares};
use super::history::{Dated, History};
use super::time::{Time, Window};

/// An association's place in its `Roster`: the same at every instant, so it indexes usage and results.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AssocIndex(usize);

impl AssocIndex {
    /// Those of a roster of `count` associations, in order.
    pub fn all(count: usize) -> impl DoubleEndedIterator<Item = Self> + Clone {
        (0..count).map(Self)
    }

    pub fn number(self) -> usize {
        self.0
    }
}

macro_rules! indexed_by_association {
    ($($list:ty),*) => {$(
        impl<T> Index<AssocIndex> for $list {
            type Output = T;
            fn index(&self, assoc: AssocIndex) -> &T {
                &self[assoc.0]
            }
        }

        impl<T> IndexMut<AssocIndex> for $list {
            fn index_mut(&mut self, assoc: AssocIndex) -> &mut T {
                &mut self[assoc.0]
            }
        }
    )*};
}
indexed_by_association!([T], Vec<T>);

/// Every association that a cluster has ever had.
#[derive(Debug, Clone)]
pub struct Roster {
    /// The root, then users, then accounts, each by name and partition: the order of siblings.
    histories: Vec<AssocHistory>,
    by_key: HashMap<AssocKey, AssocIndex>,
    /// `None` for an id that several associations have had, as after a restore of the database.
    by_id: HashMap<i64, Option<AssocIndex>>,
    /// The accounts alone: every tree looks up each association's parent.
    accounts: HashMap<Text, AssocIndex>,
}

impl Roster {
    pub fn new(rows: Vec<Dated<Association>>) -> Self {
        fn order(state: &AssocState) -> (bool, &str, &str, &str) {
            (!state.value.is_user(), &state.value.user, &state.value.account, &state.value.partition)
        }
        let mut states: Vec<AssocState> = rows.into_iter().map(|row| row.map(Arc::new)).collect();
        states.sort_by(|a, b| order(a).cmp(&order(b)).then(a.valid_from.cmp(&b.valid_from)));
        let mut histories =
            vec![AssocHistory::new(History::constant(Association::plain(AssocKey::of_account(ROOT)).into()))];
        for own in states.chunk_by(|a, b| order(a) == order(b)) {
            let history = AssocHistory::new(History::of_rows(own.to_vec()));
            if order(&own[0]) == (true, "", ROOT, "") {
                histories[Tree::ROOT] = history
            } else {
                histories.push(history)
            }
        }
        let entries = || AssocIndex::all(histories.len()).zip(&histories);
        let by_key = entries().map(|(assoc, history)| (history.last().value.key(), assoc)).collect();
        let mut by_id = HashMap::<i64, Option<AssocIndex>>::default();
        for (assoc, history) in entries() {
            for id in history.rows().iter().filter_map(|row| row.value.id) {
                by_id.entry(id).or_insert(Some(assoc)).take_if(|holder| *holder != assoc);
            }
        }
        let latest = entries().map(|(assoc, history)| (assoc, &history.last().value));
        let accounts = latest
            .filter(|(_, row)| !row.is_user() && row.partition.is_empty())
            .map(|(assoc, row)| (row.account.clone(), assoc))
            .collect();
        Self { histories, by_key, by_id, accounts }
    }

    /// Adds the states that lie between the given ones.
    pub fn with_past(mut self, past: Arc<dyn PastStates>) -> Self {
        self.histories.iter_mut().for_each(|history| history.past = Some(Arc::clone(&past)));
        self
    }

    pub fn histories(&self) -> &[AssocHistory] {
        &self.histories
    }

    pub fn indexes(&self) -> impl DoubleEndedIterator<Item = AssocIndex> + Clone + use<> {
        AssocIndex::all(self.histories.len())
    }

    pub fn latest(&self, assoc: AssocIndex) -> &Association {
        &self.histories[assoc].last().value
    }

    /// Each association in its latest state, deleted ones included.
    pub fn all(&self) -> impl Iterator<Item = (AssocIndex, &Association)> + Clone {
        self.indexes().map(|assoc| (assoc, self.latest(assoc)))
    }

    /// Deleted ones included.
    pub fn accounts(&self) -> impl Iterator<Item = AssocIndex> + Clone {
        self.indexes().filter(|&assoc| !self.latest(assoc).is_user())
    }

    pub fn parent_of(&self, association: &Association) -> AssocIndex {
        self.accounts.get(&association.parent).copied().unwrap_or(Tree::ROOT)
    }

    /// Gives an association the same shares for all time.
    pub fn set_shares(&mut self, assoc: AssocIndex, shares: Shares) {
        self.histories[assoc].fix_shares(shares);
    }

    /// Every state of the association, to change it for a what-if.
    pub fn states_mut(&mut self, assoc: AssocIndex) -> impl Iterator<Item = &mut Association> {
        self.histories[assoc].states_mut()
    }

    /// Brings the states from `since` on into memory, where `history_mut` can change them.
    pub fn recall(&mut self, assoc: AssocIndex, since: Time) {
        let history = &mut self.histories[assoc];
        history.in_memory = History::of_rows(history.rows_with(Window::new(since, Time::NEVER)));
    }

    /// The states that are in memory: the milestones, the latest, and those that were recalled.
    pub fn history_mut(&mut self, assoc: AssocIndex) -> &mut History<Arc<Association>> {
        &mut self.histories[assoc].in_memory
    }

    pub fn find(&self, key: &AssocKey) -> Option<AssocIndex> {
        self.by_key.get(key).copied()
    }

    /// `None` for a reused id too, since that alone does not say who is meant.
    #[inline]
    pub fn find_id(&self, id: i64) -> Option<AssocIndex> {
        self.by_id.get(&id).copied().flatten()
    }

    pub fn is_reused(&self, id: i64) -> bool {
        self.by_id.get(&id) == Some(&None)
    }

    /// As `find_id`, for a record that has a time and no names. A reused id is its latest holder's by then.
    pub fn find_id_at(&self, id: i64, time: Time) -> Option<AssocIndex> {
        if !self.is_reused(id) {
            return self.find_id(id);
        }
        let since = |assoc: AssocIndex| {
            Some((self.histories[assoc].rows().iter().find(|row| row.value.id == Some(id))?.valid_from, assoc))
        };
        let holders = || self.indexes().filter_map(since);
        holders().filter(|(from, _)| *from <= time).max().or_else(|| holders().min()).map(|(_, assoc)| assoc)
    }

    /// The association that Slurm would charge a job to, for runs that do not carry its id.
    pub fn payer(&self, account: &str, user: &str, partition: &str) -> Option<AssocIndex> {
        let account = if account.is_empty() { ROOT } else { account };
        // sacctmgr stores a partition's name in lower case, where a job has slurm.conf's spelling.
        [(user, partition), (user, &partition.to_lowercase()), (user, ""), ("", "")]
            .into_iter()
            .find_map(|(user, partition)| self.find(&AssocKey::new(account, user, partition)))
    }

    pub fn tree_at(&self, time: Time) -> Tree {
        let mut entries: Vec<TreeEntry> =
            self.histories.iter().map(|history| self.entry(history.at(time), time)).collect();
        entries[Tree::ROOT].parent = None;
        entries[Tree::ROOT].live = true;
        for assoc in self.indexes().skip(1) {
            // Deleted accounts keep a stale parent, which can close a loop.
            let ancestors = std::iter::successors(entries[assoc].parent, |&up| entries[up].parent);
            if ancestors.take(entries.len()).any(|up| up == assoc) {
                entries[assoc].parent = Some(Tree::ROOT);
            }
        }
        for assoc in self.indexes().skip(1) {
            let parent = entries[assoc].parent.unwrap_or(Tree::ROOT);
            entries[parent].children.push(assoc);
        }
        Tree::new(entries)
    }

    fn entry(&self, association: Arc<Association>, time: Time) -> TreeEntry {
        TreeEntry {
            parent: Some(self.parent_of(&association)),
            children: Vec::new(),
            depth: 0,
            live: !association.deleted && association.created.is_none_or(|created| created <= time),
            association,
        }
    }
}

#[derive(Debug, Clone)]
pub struct TreeEntry {
    pub association: Arc<Association>,
    pub parent: Option<AssocIndex>,
    /// The live children, users first, by name.
    pub children: Vec<AssocIndex>,
    pub depth: usize,
    /// False before its creation and after its deletion, when only its usage is left.
    pub live: bool,
}

/// The tree as it stood at one instant.
#[derive(Debug, Clone)]
pub struct Tree {
    entries: Vec<TreeEntry>,
    /// All associations, live or not, parents before children.
    depth_first: Vec<AssocIndex>,
}

impl Tree {
    pub const ROOT: AssocIndex = AssocIndex(0);

    fn new(mut entries: Vec<TreeEntry>) -> Self {
        let mut depth_first = Vec::with_capacity(entries.len());
        let mut stack = vec![(Self::ROOT, 0)];
        while let Some((assoc, depth)) = stack.pop() {
            depth_first.push(assoc);
            entries[assoc].depth = depth;
            stack.extend(entries[assoc].children.iter().rev().map(|&child| (child, depth + 1)));
        }
        for &assoc in depth_first.iter().rev() {
            let mut children = std::mem::take(&mut entries[assoc].children);
            children.retain(|&child| entries[child].live);
            // An account that still has live children was moved or removed in a way we could not date.
            entries[assoc].live |= !children.is_empty();
            entries[assoc].children = children;
        }
        Self { entries, depth_first }
    }

    /// The number of associations, live or not: the length of anything indexed by `AssocIndex`.
    pub fn size(&self) -> usize {
        self.entries.len()
    }

    /// Every association, live or not.
    pub fn indexes(&self) -> impl DoubleEndedIterator<Item = AssocIndex> + Clone + use<> {
        AssocIndex::all(self.size())
    }

    pub fn association(&self, assoc: AssocIndex) -> &Association {
        &self.entries[assoc].association
    }

    pub fn association_mut(&mut self, assoc: AssocIndex) -> &mut Association {
        Arc::make_mut(&mut self.entries[assoc].association)
    }

    /// The live associations in `sshare`'s order: depth first, users before accounts, by name.
    pub fn walk(&self) -> impl Iterator<Item = AssocIndex> {
        self.depth_first.iter().copied().filter(|&assoc| self.entries[assoc].live)
    }

    pub fn accounts(&self) -> impl Iterator<Item = AssocIndex> {
        self.walk().filter(|&assoc| !self.association(assoc).is_user())
    }

    /// The association itself, then each ancestor up to the root.
    pub fn path_up(&self, assoc: AssocIndex) -> impl Iterator<Item = AssocIndex> {
        std::iter::successors(Some(assoc), |&assoc| self.entries[assoc].parent)
    }

    /// The nearest ancestor with shares of its own. Accounts on `parent` are transparent.
    pub fn fairshare_parent(&self, assoc: AssocIndex) -> Option<AssocIndex> {
        self.path_up(assoc).skip(1).find(|&up| up == Self::ROOT || self.association(up).shares != Shares::Parent)
    }

    /// Each association's own amount plus that of all its descendants, deleted ones included.
    pub fn totals(&self, own: &[f64]) -> Vec<f64> {
        let mut totals = own.to_vec();
        for &assoc in self.depth_first.iter().rev() {
            if let Some(parent) = self.entries[assoc].parent {
                totals[parent] += totals[assoc];
            }
        }
        totals
    }
}

impl Index<AssocIndex> for Tree {
    type Output = TreeEntry;
    fn index(&self, assoc: AssocIndex) -> &TreeEntry {
        &self.entries[assoc]
    }
}
