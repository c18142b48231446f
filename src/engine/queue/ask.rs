//! What a job asks for. A year has a million jobs, so like ones share one copy of it, and of each text.

use std::sync::Arc;

use arcstr::ArcStr;
use foldhash::HashSet;

use crate::engine::view::RunView;
use crate::model::amounts;
use crate::model::request::UNLIMITED_MINUTES;
use crate::model::run::Run;
use crate::model::run_fields::RunFields;
use crate::model::time::MINUTE;
use crate::model::tree::AssocIndex;
use crate::model::tres::{CPU, Tres};

/// Slurm plans a job without a time limit as if it had this one.
const UNLIMITED: i64 = UNLIMITED_MINUTES * MINUTE;
/// What `--nice` means without a value.
const DEFAULT_NICE: i64 = 100;

/// What like jobs have in common.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Ask {
    pub assoc: Option<AssocIndex>,
    pub user: ArcStr,
    pub account: ArcStr,
    /// Joined by commas. Once a job has started, only the one that it got is known.
    pub partitions: ArcStr,
    /// All that it named, where those are known to be more than `partitions`.
    pub partition_list: ArcStr,
    pub qos: ArcStr,
    /// All that it named, if it named several.
    pub qos_list: ArcStr,
    pub tres: ArcStr,
    /// In seconds: its own, or else its partition's.
    pub time_limit: Option<i64>,
    pub has_own_time_limit: bool,
    /// Those of its command line.
    pub options: ArcStr,
    /// All its options, where slurmctld or slurmdbd showed more than the command line.
    pub known_options: ArcStr,
    pub constraints: ArcStr,
    pub reservation: Option<i64>,
}

impl Ask {
    pub fn of(view: &RunView, run: &impl RunFields) -> Self {
        let tres = match [run.tres_req(), run.tres_alloc()].into_iter().find(|tres| !tres.is_empty()) {
            Some(tres) => with_licenses(tres, run),
            None => run.cpus_req().map(|cpus| format!("{CPU}={cpus}").into()).unwrap_or_default(),
        };
        let knows_more = !run.seen_options().is_empty() || !["", "no"].contains(&run.exclusive());
        let named = || run.submit_options().split(' ').find_map(|option| option.strip_prefix("partition="));
        let list = Some(run.seen_partitions()).filter(|list| !list.is_empty()).or_else(named);
        let list = list.filter(|list| list.contains(',') && list.split(',').any(|name| name == run.partition()));
        Self {
            assoc: view.payer(run),
            user: run.user().into(),
            account: run.account().into(),
            partitions: run.partition().into(),
            partition_list: list.filter(|_| view.has_run(run)).unwrap_or_default().into(),
            qos: run.qos().into(),
            qos_list: if run.qos_req().contains(',') { run.qos_req() } else { "" }.into(),
            tres,
            time_limit: view.time_limit(run),
            has_own_time_limit: run.time_limit_seconds().is_some(),
            options: run.submit_options().into(),
            known_options: if knows_more { run.scheduling_options().as_str().into() } else { ArcStr::new() },
            constraints: run.constraints().into(),
            reservation: run.reservation_id(),
        }
    }

    /// The partitions in which the job waits.
    pub fn waits_in(&self) -> impl Iterator<Item = &str> + Clone {
        if self.partition_list.is_empty() { &self.partitions } else { &self.partition_list }.split(',')
    }

    /// The QOS under which the job waits, joined by commas.
    pub fn waits_under(&self) -> &ArcStr {
        if self.qos_list.is_empty() { &self.qos } else { &self.qos_list }
    }

    /// The time limit with which Slurm plans, in seconds.
    pub fn planned_seconds(&self) -> i64 {
        self.time_limit.unwrap_or(UNLIMITED).clamp(1, UNLIMITED)
    }

    /// The value of an option, which is empty for a flag.
    pub fn option(&self, name: &str) -> Option<&str> {
        let all = if self.known_options.is_empty() { &self.options } else { &self.known_options };
        let mut options = all.split(' ').map(|option| option.split_once('=').unwrap_or((option, "")));
        options.find(|(own, _)| *own == name).map(|(_, value)| value)
    }

    pub fn number(&self, name: &str) -> Option<i64> {
        self.option(name)?.parse().ok()
    }

    /// As squeue or the command line gives it.
    pub fn nice(&self) -> i64 {
        self.option("nice").map_or(0, |nice| nice.parse().unwrap_or(DEFAULT_NICE))
    }

    /// As a run that holds `tres` in `partition`.
    pub fn as_run(&self, partition: &str, tres: &str) -> Run {
        Run {
            user: self.user.as_str().into(),
            account: self.account.as_str().into(),
            partition: partition.into(),
            qos: self.qos.as_str().into(),
            tres_req: self.tres.as_str().into(),
            tres_alloc: tres.into(),
            time_limit_seconds: self.time_limit,
            ..Run::default()
        }
    }
}

/// A run's TRES have only the licences that `AccountingStorageTRES` names. This adds its others, unless it has a choice.
pub(super) fn with_licenses(tres: &str, run: &impl RunFields) -> ArcStr {
    let on_command_line = || run.submit_options().split(' ').find_map(|option| option.strip_prefix("licenses="));
    let list = Some(run.licenses()).filter(|list| !list.is_empty()).or_else(on_command_line);
    let Some(list) = list.filter(|list| !tres.is_empty() && !list.contains('|')) else { return tres.into() };
    let mut all = Tres::from_stored(tres);
    for (name, count) in list.split([',', ';']).filter_map(|entry| amounts::counted("license", entry).ok()) {
        all.0.entry(name.into()).or_insert(count);
    }
    all.to_string().into()
}

/// The copies that jobs share.
#[derive(Default)]
pub(super) struct SharedCopies {
    asks: HashSet<Arc<Ask>>,
    texts: HashSet<ArcStr>,
}

impl SharedCopies {
    pub fn share_text(&mut self, text: &mut ArcStr) {
        match self.texts.get(text) {
            Some(known) => text.clone_from(known),
            None => drop(self.texts.insert(text.clone())),
        }
    }

    pub fn share(&mut self, ask: &mut Arc<Ask>) {
        if let Some(known) = self.asks.get(ask) {
            return ask.clone_from(known);
        }
        let Ask { user, account, partitions, qos, tres, options, .. } = Arc::make_mut(ask);
        [user, account, partitions, qos, tres, options].into_iter().for_each(|text| self.share_text(text));
        self.asks.insert(Arc::clone(ask));
    }
}
