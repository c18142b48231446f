//! Nodes, sets of them, and the choice of nodes for a job.

/// What is counted on each node. Memory is in MiB.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Resources {
    pub cpus: i64,
    pub memory: i64,
    pub gpus: i64,
}

impl Resources {
    /// Adds `other` once if `sign` is 1, and takes it away if `sign` is -1.
    pub fn add(&mut self, other: Self, sign: i64) {
        self.cpus += sign * other.cpus;
        self.memory += sign * other.memory;
        self.gpus += sign * other.gpus;
    }
}

#[derive(Debug, Clone)]
pub struct Node {
    pub capacity: Resources,
    /// The lightest nodes are used first.
    pub weight: i64,
    /// The CPUs that are given out together, such as the threads of a core.
    pub cpus_per_unit: i64,
}

/// Places in the list of all nodes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct NodeSet(Vec<u64>);

impl NodeSet {
    pub fn contains(&self, node: usize) -> bool {
        self.0.get(node / 64).is_some_and(|word| word >> (node % 64) & 1 == 1)
    }

    pub fn set(&mut self, node: usize, is_in: bool) {
        if let Some(word) = self.0.get_mut(node / 64) {
            *word = *word & !(1 << (node % 64)) | u64::from(is_in) << (node % 64);
        }
    }

    pub fn and(&self, other: &Self) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(own, other)| own & other).collect())
    }

    pub fn add_all(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        self.0.iter_mut().zip(&other.0).for_each(|(own, other)| *own |= other);
    }

    pub fn remove_all(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(own, other)| *own &= !other);
    }

    pub fn meets(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).any(|(own, other)| own & other != 0)
    }

    pub fn count(&self) -> i64 {
        self.0.iter().map(|word| i64::from(word.count_ones())).sum()
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> {
        let (mut words, mut first, mut rest) = (self.0.iter().enumerate(), 0, 0_u64);
        std::iter::from_fn(move || {
            while rest == 0 {
                (first, rest) = words.next().map(|(index, &word)| (64 * index, word))?;
            }
            let node = first + rest.trailing_zeros() as usize;
            rest &= rest - 1;
            Some(node)
        })
    }
}

impl FromIterator<usize> for NodeSet {
    fn from_iter<I: IntoIterator<Item = usize>>(nodes: I) -> Self {
        let mut words = Vec::new();
        for node in nodes {
            words.resize(words.len().max(node / 64 + 1), 0);
            words[node / 64] |= 1 << (node % 64);
        }
        Self(words)
    }
}

/// What a job needs of the nodes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Shape {
    pub allowed: NodeSet,
    /// It takes more only if its CPUs need them.
    pub min_nodes: i64,
    pub cpus: i64,
    /// The least that it takes on each of its nodes.
    pub each_node: Resources,
    /// It can use a node's CPUs only in multiples of this.
    pub cpus_per_task: i64,
    /// In MiB. Where it is not 0, it stands in for the memory of `each_node`.
    pub memory_per_cpu: i64,
    pub takes_whole_nodes: bool,
    /// The least loaded nodes go first, where otherwise jobs are packed.
    pub is_spread_out: bool,
}

/// What a job holds on each of its nodes.
pub type NodeAllocation = Vec<(usize, Resources)>;

/// Neighbouring nodes of one weight that can each take part of a job: a range of the offers.
#[derive(Clone, Copy)]
struct Stretch {
    first: usize,
    nodes: usize,
    cpus: i64,
    weight: i64,
}

impl Shape {
    /// The CPUs that a node with `free` resources has for this job.
    #[inline]
    pub fn offer(&self, node: &Node, free: Resources) -> i64 {
        let is_too_busy = self.takes_whole_nodes && free.cpus < node.capacity.cpus;
        if free.cpus < self.each_node.cpus
            || free.gpus < self.each_node.gpus
            || free.memory < self.each_node.memory
            || is_too_busy
        {
            return 0;
        }
        let has_memory_for_all = free.cpus.saturating_mul(self.memory_per_cpu) <= free.memory;
        let cpus = if has_memory_for_all { free.cpus } else { free.memory / self.memory_per_cpu };
        if self.cpus_per_task > 1 && !self.takes_whole_nodes { cpus - cpus % self.cpus_per_task } else { cpus }
    }

    /// Whether so many `nodes`, which together offer `cpus`, are enough.
    pub fn is_met_by(&self, nodes: i64, cpus: i64) -> bool {
        nodes >= self.min_nodes && cpus >= self.cpus
    }

    /// Whether the job could start on the `usable` nodes. It is quicker than `place`.
    pub fn fits(&self, nodes: &[Node], free: &[Resources], usable: &NodeSet) -> bool {
        let (mut count, mut cpus) = (0, 0);
        usable.iter().any(|node| {
            let offer = self.offer(&nodes[node], free[node]);
            (count, cpus) = (count + i64::from(offer > 0), cpus + offer);
            self.is_met_by(count, cpus)
        })
    }

    pub fn fits_when_idle(&self, nodes: &[Node], usable: &NodeSet) -> bool {
        self.fits(nodes, &nodes.iter().map(|node| node.capacity).collect::<Vec<_>>(), usable)
    }

    /// Chooses among the `usable` nodes: the smallest stretch of neighbours that is enough, or else the largest, and
    /// so on until the job has all that it needs.
    pub fn place(&self, nodes: &[Node], free: &[Resources], usable: &NodeSet) -> Option<NodeAllocation> {
        let mut offers: Vec<(usize, i64)> = usable
            .iter()
            .map(|node| (node, self.offer(&nodes[node], free[node])))
            .filter(|(_, cpus)| *cpus > 0)
            .collect();
        if self.is_spread_out {
            offers.sort_by_key(|&(node, cpus)| (nodes[node].weight, -cpus));
        }
        let mut stretches: Vec<Stretch> = Vec::new();
        for (index, &(node, cpus)) in offers.iter().enumerate() {
            let (weight, is_neighbour) =
                (nodes[node].weight, index > 0 && (offers[index - 1].0 + 1 == node || self.is_spread_out));
            match stretches.last_mut() {
                Some(last) if is_neighbour && last.weight == weight => {
                    (last.nodes, last.cpus) = (last.nodes + 1, last.cpus + cpus)
                }
                _ => stretches.push(Stretch { first: index, nodes: 1, cpus, weight }),
            }
        }
        let (mut allocation, mut nodes_left, mut cpus_left) = (NodeAllocation::new(), self.min_nodes, self.cpus);
        while nodes_left > 0 || cpus_left > 0 {
            let rank = |stretch: &Stretch| match stretch.cpus >= cpus_left && stretch.nodes as i64 >= nodes_left {
                true => (stretch.weight, false, stretch.cpus),
                false => (stretch.weight, true, -stretch.cpus),
            };
            let best = stretches.remove((0..stretches.len()).min_by_key(|&index| rank(&stretches[index]))?);
            let mut chosen = &offers[best.first..][..best.nodes];
            let sufficient =
                chosen.iter().filter(|(_, cpus)| *cpus >= cpus_left && nodes_left <= 1 && !self.is_spread_out);
            if let Some(tightest) = sufficient.min_by_key(|(_, cpus)| *cpus) {
                chosen = std::slice::from_ref(tightest);
            }
            for &(node, offer) in chosen {
                if nodes_left > 0 || cpus_left > 0 {
                    let for_the_others = (nodes_left - 1).max(0) * self.each_node.cpus;
                    let share =
                        self.share(&nodes[node], offer.min(cpus_left - for_the_others).max(self.each_node.cpus));
                    (nodes_left, cpus_left) = (nodes_left - 1, cpus_left - share.cpus.min(offer));
                    allocation.push((node, share));
                }
            }
        }
        Some(allocation)
    }

    /// What the job holds on a node on which it uses `cpus`.
    fn share(&self, node: &Node, cpus: i64) -> Resources {
        if self.takes_whole_nodes {
            return node.capacity;
        }
        let units = (cpus + node.cpus_per_unit - 1) / node.cpus_per_unit;
        let memory = self.each_node.memory.max(cpus.saturating_mul(self.memory_per_cpu));
        Resources { cpus: units * node.cpus_per_unit, memory, gpus: self.each_node.gpus }
    }
}
