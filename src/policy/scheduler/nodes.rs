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
    /// If it is not 0, the job needs this many GPUs, on any nodes. Offers are then in GPUs, and `cpus` is not read.
    pub spread_gpus: i64,
    /// What comes with each of those.
    pub each_gpu: Resources,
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
    #[inline(always)]
    pub fn offer(&self, node: &Node, free: Resources) -> i64 {
        let is_too_busy = self.takes_whole_nodes && free.cpus < node.capacity.cpus;
        if free.cpus < self.each_node.cpus
            || free.gpus < self.each_node.gpus
            || free.memory < self.each_node.memory
            || is_too_busy
        {
            return 0;
        }
        if self.spread_gpus > 0 {
            let others = [(free.cpus, self.each_gpu.cpus), (free.memory, self.each_gpu.memory)];
            return others.into_iter().filter_map(|(free, each)| free.checked_div(each)).fold(free.gpus, i64::min);
        }
        let has_memory_for_all = free.cpus.saturating_mul(self.memory_per_cpu) <= free.memory;
        let cpus = if has_memory_for_all { free.cpus } else { free.memory / self.memory_per_cpu };
        if self.cpus_per_task > 1 && !self.takes_whole_nodes { cpus - cpus % self.cpus_per_task } else { cpus }
    }

    /// Whether so many `nodes`, which together offer `cpus`, are enough.
    pub fn is_met_by(&self, nodes: i64, cpus: i64) -> bool {
        nodes >= self.min_nodes && cpus >= self.needs().0
    }

    /// In the unit of an offer: in all, and at least on each node.
    fn needs(&self) -> (i64, i64) {
        if self.spread_gpus > 0 { (self.spread_gpus, 1) } else { (self.cpus, self.each_node.cpus) }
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
        let (mut allocation, mut nodes_left, (mut cpus_left, least)) =
            (NodeAllocation::new(), self.min_nodes, self.needs());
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
                    let used = offer.min(cpus_left - (nodes_left - 1).max(0) * least).max(least);
                    let share = self.share(&nodes[node], used);
                    let taken = if self.spread_gpus > 0 { share.gpus } else { share.cpus };
                    (nodes_left, cpus_left) = (nodes_left - 1, cpus_left - taken.min(offer));
                    allocation.push((node, share));
                }
            }
        }
        Some(allocation)
    }

    /// What the job holds on a node of whose offer it has `used` so much.
    fn share(&self, node: &Node, used: i64) -> Resources {
        if self.takes_whole_nodes {
            return node.capacity;
        }
        let (cpus, memory, gpus) = match self.spread_gpus {
            0 => (used, used.saturating_mul(self.memory_per_cpu), self.each_node.gpus),
            _ => (self.each_node.cpus.max(used * self.each_gpu.cpus), used * self.each_gpu.memory, used),
        };
        let units = (cpus + node.cpus_per_unit - 1) / node.cpus_per_unit;
        Resources { cpus: units * node.cpus_per_unit, memory: memory.max(self.each_node.memory), gpus }
    }
}
