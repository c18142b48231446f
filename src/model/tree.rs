//! The association tree, at one instant and through time.

use std::sync::Arc;

use foldhash::HashMap;

use super::Text;
use super::association::{AssocKey, Association, ROOT, Shares};
use super::history::{Dated, History};
use super::time::Time;

/// An association's place in its `Roster`: the same at every instant, so it indexes usage and results.
pub type NodeId = usize;

/// Every association that a cluster has ever had.
#[derive(Debug, Clone)]
pub struct Roster {
    /// The root, then users, then accounts, each by name and partition: the order of siblings.
    histories: Vec<History<Arc<Association>>>,
    by_key: HashMap<AssocKey, NodeId>,
    by_id: HashMap<i64, NodeId>,
    /// The accounts alone: every tree looks up each node's parent.
    accounts: HashMap<Text, NodeId>,
}

impl Roster {
    pub fn new(rows: Vec<Dated<Association>>) -> Self {
        let share = |row: Dated<Association>| Dated {
            valid_from: row.valid_from,
            exact: row.exact,
            actor: row.actor,
            value: Arc::new(row.value),
        };
        let mut groups = History::group(rows.into_iter().map(share).collect(), |row| {
            (!row.is_user(), row.user.clone(), row.account.clone(), row.partition.clone())
        });
        let root = groups.remove(&(true, "".into(), ROOT.into(), "".into()));
        let root = root.unwrap_or_else(|| History::constant(Arc::new(Association::plain(AssocKey::of_account(ROOT)))));
        let histories: Vec<_> = [root].into_iter().chain(groups.into_values()).collect();
        let nodes = || histories.iter().enumerate();
        let by_key = nodes().map(|(node, history)| (history.last().value.key(), node)).collect();
        let by_id = nodes()
            .flat_map(|(node, history)| history.rows().iter().filter_map(move |row| Some((row.value.id?, node))))
            .collect();
        let latest = nodes().map(|(node, history)| (node, &history.last().value));
        let accounts = latest
            .filter(|(_, row)| !row.is_user() && row.partition.is_empty())
            .map(|(node, row)| (row.account.clone(), node))
            .collect();
        Self { histories, by_key, by_id, accounts }
    }

    pub fn histories(&self) -> &[History<Arc<Association>>] {
        &self.histories
    }

    /// Gives an association the same shares for all time.
    pub fn set_shares(&mut self, node: NodeId, shares: Shares) {
        self.histories[node].values_mut().for_each(|association| Arc::make_mut(association).shares = shares);
    }

    pub fn history_mut(&mut self, node: NodeId) -> &mut History<Arc<Association>> {
        &mut self.histories[node]
    }

    pub fn find(&self, key: &AssocKey) -> Option<NodeId> {
        self.by_key.get(key).copied()
    }

    #[inline]
    pub fn find_id(&self, id: i64) -> Option<NodeId> {
        self.by_id.get(&id).copied()
    }

    /// The association that Slurm would charge a job to, for runs that do not carry its id.
    pub fn payer(&self, account: &str, user: &str, partition: &str) -> Option<NodeId> {
        let account = if account.is_empty() { ROOT } else { account };
        [(user, partition), (user, ""), ("", "")]
            .into_iter()
            .find_map(|(user, partition)| self.find(&AssocKey::new(account, user, partition)))
    }

    pub fn tree_at(&self, time: Time) -> Tree {
        let mut nodes: Vec<Node> = self.histories.iter().map(|history| self.node(history.at(time), time)).collect();
        nodes[Tree::ROOT].parent = None;
        nodes[Tree::ROOT].live = true;
        for node in 1..nodes.len() {
            // Deleted accounts keep a stale parent, which can close a loop.
            let ancestors = std::iter::successors(nodes[node].parent, |&up| nodes[up].parent);
            if ancestors.take(nodes.len()).any(|up| up == node) {
                nodes[node].parent = Some(Tree::ROOT);
            }
        }
        for node in 1..nodes.len() {
            let parent = nodes[node].parent.unwrap_or(Tree::ROOT);
            nodes[parent].children.push(node);
        }
        Tree::new(nodes)
    }

    fn node(&self, association: &Arc<Association>, time: Time) -> Node {
        Node {
            parent: Some(self.accounts.get(&association.parent).copied().unwrap_or(Tree::ROOT)),
            children: Vec::new(),
            depth: 0,
            live: !association.deleted && association.created.is_none_or(|created| created <= time),
            association: Arc::clone(association),
        }
    }
}

#[derive(Debug, Clone)]
pub struct Node {
    pub association: Arc<Association>,
    pub parent: Option<NodeId>,
    /// The live children, users first, by name.
    pub children: Vec<NodeId>,
    pub depth: usize,
    /// False before its creation and after its deletion, when only its usage is left.
    pub live: bool,
}

/// The tree as it stood at one instant.
#[derive(Debug, Clone)]
pub struct Tree {
    nodes: Vec<Node>,
    /// All nodes, live or not, parents before children.
    depth_first: Vec<NodeId>,
}

impl Tree {
    pub const ROOT: NodeId = 0;

    fn new(mut nodes: Vec<Node>) -> Self {
        let mut depth_first = Vec::with_capacity(nodes.len());
        let mut stack = vec![(Self::ROOT, 0)];
        while let Some((node, depth)) = stack.pop() {
            depth_first.push(node);
            nodes[node].depth = depth;
            stack.extend(nodes[node].children.iter().rev().map(|&child| (child, depth + 1)));
        }
        for &node in depth_first.iter().rev() {
            let mut children = std::mem::take(&mut nodes[node].children);
            children.retain(|&child| nodes[child].live);
            // An account that still has live children was moved or removed in a way we could not date.
            nodes[node].live |= !children.is_empty();
            nodes[node].children = children;
        }
        Self { nodes, depth_first }
    }

    /// The number of nodes, live or not: the length of anything indexed by `NodeId`.
    pub fn size(&self) -> usize {
        self.nodes.len()
    }

    pub fn association(&self, node: NodeId) -> &Association {
        &self.nodes[node].association
    }

    pub fn association_mut(&mut self, node: NodeId) -> &mut Association {
        Arc::make_mut(&mut self.nodes[node].association)
    }

    /// The live nodes in `sshare`'s order: depth first, users before accounts, by name.
    pub fn walk(&self) -> impl Iterator<Item = NodeId> {
        self.depth_first.iter().copied().filter(|&node| self.nodes[node].live)
    }

    pub fn accounts(&self) -> impl Iterator<Item = NodeId> {
        self.walk().filter(|&node| !self.association(node).is_user())
    }

    /// The node itself, then each ancestor up to the root.
    pub fn path_up(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(node), |&node| self.nodes[node].parent)
    }

    /// The nearest ancestor with shares of its own. Accounts on `parent` are transparent.
    pub fn fairshare_parent(&self, node: NodeId) -> Option<NodeId> {
        self.path_up(node).skip(1).find(|&up| up == Self::ROOT || self.association(up).shares != Shares::Parent)
    }

    /// Each node's own amount plus that of all its descendants, deleted ones included.
    pub fn totals(&self, own: &[f64]) -> Vec<f64> {
        let mut totals = own.to_vec();
        for &node in self.depth_first.iter().rev() {
            if let Some(parent) = self.nodes[node].parent {
                totals[parent] += totals[node];
            }
        }
        totals
    }
}

impl std::ops::Index<NodeId> for Tree {
    type Output = Node;
    fn index(&self, node: NodeId) -> &Node {
        &self.nodes[node]
    }
}
