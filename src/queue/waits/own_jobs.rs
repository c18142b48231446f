//! Each association's waiting jobs, with their places and likely starts.

use foldhash::HashMap;

use crate::engine::data::ClusterData;
use crate::engine::queue::jobs::Job;
use crate::model::Text;
use crate::model::error::Result;
use crate::model::time::Time;
use crate::model::tree::AssocIndex;
use crate::queue::Queue;
use crate::queue::estimate::StartForecast;

/// A waiting job, or an array's waiting tasks, in one partition.
#[derive(Debug, Clone)]
pub struct OwnJob {
    pub id: i64,
    pub label: Text,
    pub partition: Text,
    /// From 1, and of how many.
    pub place: Option<(usize, usize)>,
    pub priority: Option<i64>,
    pub waited_seconds: i64,
    pub reason: Option<Text>,
    /// `None` where no estimates were made.
    pub forecast: Option<StartForecast>,
}

#[derive(Debug, Default)]
pub struct OwnJobs {
    /// In the scheduler's order.
    pub by_assoc: HashMap<AssocIndex, Vec<OwnJob>>,
    /// Why places or estimates are missing. It names no user and no job.
    pub note: Option<String>,
}

impl OwnJobs {
    /// Of one user, or of all. One set of replays serves them all. What cannot be known is told in `note`.
    pub fn new(data: &ClusterData, at: Time, user: Option<&str>, with_estimates: bool) -> Self {
        let is_wanted = |job: &Job| user.is_none_or(|user| job.ask.user == user);
        let at = at.min(data.cluster.as_of);
        let listed = Queue::new(data, at).and_then(|queue| {
            Self::of(
                &queue,
                if with_estimates { queue.forecasts(is_wanted) } else { Ok(HashMap::default()) },
                is_wanted,
            )
        });
        listed.unwrap_or_else(|error| Self {
            note: Some(format!("waiting jobs are not listed, since {}", error.cause)),
            ..Self::default()
        })
    }

    fn of(
        queue: &Queue,
        estimates: Result<HashMap<usize, StartForecast>>,
        is_wanted: impl Fn(&Job) -> bool,
    ) -> Result<Self> {
        let entries = queue.entries();
        let lengths: HashMap<&str, usize> =
            entries.iter().filter_map(|entry| Some((entry.partition, entry.place?))).collect();
        let mut by_assoc = HashMap::<_, Vec<_>>::default();
        for (entry, reason) in entries.iter().zip(queue.reasons(&entries)?) {
            let job = entry.job();
            let Some(assoc) = job.ask.assoc.filter(|_| is_wanted(job)) else { continue };
            by_assoc.entry(assoc).or_default().push(OwnJob {
                id: job.queue_id(),
                label: entry.label(),
                partition: entry.partition.into(),
                place: entry.place.map(|place| (place, lengths[entry.partition])),
                priority: entry.points.map(|points| points.priority()),
                waited_seconds: queue.calculator.at - job.submit,
                reason,
                forecast: estimates.as_ref().ok().and_then(|all| all.get(&job.index).copied()),
            });
        }
        let note = match estimates {
            _ if queue.calculator.settings.assumed => {
                Some("waiting jobs have no place and no likely start, since the priority weights are not known".into())
            }
            Err(error) => Some(format!("no start is estimated, since {}", error.cause)),
            Ok(_) => None,
        };
        Ok(Self { by_assoc, note })
    }
}
