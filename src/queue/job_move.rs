//! Jobs that a what-if sends to other partitions than they named.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::sync::Arc;

use foldhash::HashMap;

use crate::engine::data::ClusterData;
use crate::engine::queue::ask::Ask;
use crate::engine::queue::jobs::Job;
use crate::engine::subject;
use crate::model::Text;
use crate::model::cluster::Cluster;
use crate::model::error::{Error, Result};
use crate::model::time::Time;
use crate::model::tree::{AssocIndex, Tree};
use crate::output::prose::listed;

#[derive(Debug, Clone)]
enum Moved {
    Partition(Text),
    Qos(Text),
    /// With all that is below them.
    Associations(Vec<AssocIndex>),
}

#[derive(Debug, Clone)]
pub struct JobMove {
    /// An account, `USER@ACCOUNT`, `qos/NAME` or `partition/NAME`.
    pub who: String,
    moved: Moved,
    /// Joined by commas.
    to: Text,
}

impl JobMove {
    /// From `WHO=PARTITION,PARTITION`.
    pub fn parse(text: &str, cluster: &Cluster) -> Result<Self> {
        let parts = text.split_once('=').map(|(who, to)| (who.trim(), to.trim()));
        let (who, to) = parts.filter(|(who, to)| !who.is_empty() && !to.is_empty()).ok_or_else(|| {
            Error::new(format!("'{text}' is not WHO=PARTITION"))
                .hint("write it as physics=owned,batch or partition/old=batch")
        })?;
        let moved = match who.split_once('/') {
            Some(("partition", name)) => Moved::Partition(name.into()),
            Some(("qos", name)) => Moved::Qos(name.to_lowercase().into()),
            _ => Moved::Associations(subject::ever_named(cluster, who)?),
        };
        Ok(Self { who: who.into(), moved, to: to.into() })
    }

    /// Against the cluster with its other changes, which can add partitions.
    pub fn check(&self, cluster: &Cluster) -> Result<()> {
        let known = &cluster.settings.last().value.partitions;
        let from = if let Moved::Partition(name) = &self.moved { Some(name.as_str()) } else { None };
        let unknown = self.to.split(',').chain(from).find(|name| !known.contains_key(*name));
        unknown.map_or(Ok(()), |name| Err(Error::unknown("partition", name, known.keys())))
    }

    pub fn takes(&self, data: &ClusterData, job: &Job) -> bool {
        let roster = &data.cluster.roster;
        let parent = |&assoc: &AssocIndex| (assoc != Tree::ROOT).then(|| roster.parent_of(roster.latest(assoc)));
        match &self.moved {
            Moved::Partition(name) => job.ask.waits_in().any(|own| own == name),
            Moved::Qos(name) => *name == job.ask.qos,
            Moved::Associations(all) => {
                std::iter::successors(job.ask.assoc, parent).take(roster.histories().len()).any(|up| all.contains(&up))
            }
        }
    }

    pub fn sends_to(&self, partition: &str) -> bool {
        self.to.split(',').any(|name| name == partition)
    }

    pub fn in_words(&self) -> String {
        let who = match &self.moved {
            Moved::Partition(name) => format!("the partition {name}"),
            Moved::Qos(name) => format!("the QOS {name}"),
            Moved::Associations(_) => self.who.replace('@', " in "),
        };
        let to = listed(&self.to.split(',').map(String::from).collect::<Vec<_>>());
        format!("the jobs of {who} sent to {to}")
    }
}

/// `jobs`, of which those that have not started by `from` wait where the first of `moves` that takes them says.
pub fn moved<'j>(jobs: &'j [Job], moves: &[JobMove], data: &ClusterData, from: Time) -> Cow<'j, [Job]> {
    let (mut all, mut asks) = (Cow::Borrowed(jobs), HashMap::<&Ask, Option<Arc<Ask>>>::default());
    for job in jobs.iter().filter(|job| !moves.is_empty() && job.waited_until >= from) {
        let sent = |one: &JobMove| Arc::new(Ask { partition_list: one.to.as_str().into(), ..Ask::clone(&job.ask) });
        if let Some(ask) = asks.entry(&job.ask).or_insert_with(|| moves.iter().find(|it| it.takes(data, job)).map(sent))
        {
            all.to_mut()[job.index].ask = Arc::clone(ask);
        }
    }
    all
}

impl Display for JobMove {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.who, self.to)
    }
}
