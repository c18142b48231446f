//! What every plan starts from, and the plan with all that its preview shows.

use std::collections::BTreeSet;

use chrono_tz::Tz;

use super::review;
use super::suspect::Suspect;
use crate::budgets::balances::{Balance, Balances};
use crate::budgets::words::why_unknown;
use crate::engine::data::ClusterData;
use crate::fairshare::exported::slurm_with;
use crate::model::Text;
use crate::model::association::{AssocKey, Association, ROOT};
use crate::model::budget::Spending;
use crate::model::error::{Error, Result};
use crate::model::journal::{Journal, dampening_slot};
use crate::model::plan::{Change, Effects, NOTABLE_MOVE, Plan, PlanKind, Setting, Slot, Value};
use crate::model::settings::{Need, Settings};
use crate::model::time::Time;
use crate::model::tree::{AssocIndex, Tree};
use crate::model::units::Hours;
use crate::policy::formula::definition::FairshareResult;
use crate::policy::formula::snapshot::Snapshot;
use crate::policy::solve::out_of_order;

pub struct DraftPlan {
    pub plan: Plan,
    pub zone: Tz,
    /// The values depend on the usage that Slurm counts for fairshare, and not only on budgets or a sheet.
    pub reads_raw_usage: bool,
    /// Each change, and each value that is as wanted already.
    pub rows: Vec<DraftRow>,
    /// What slurm.conf needs before the plan has its effect.
    pub conf: Vec<ConfLine>,
    /// What the reader should know before trusting the numbers.
    pub doubts: Vec<String>,
    pub notes: Vec<String>,
    /// Where the plan would do harm, or not what was asked.
    pub warnings: Vec<String>,
    /// Those whom `plan.effects` counts. The furthest move comes first.
    pub moves: Vec<Move>,
    pub defaulted: Vec<String>,
    pub kills: Vec<Kill>,
    /// The accounts whose values rest on a balance that is unknown. The plan must not be used with them in it.
    pub unknown: Vec<Suspect>,
    /// The accounts that lose a value of their own from sfair to the default, or that an edit of the config file stops.
    pub doubtful: Vec<Suspect>,
}

/// A user's factor in force, before and after the plan.
pub struct Move {
    pub key: AssocKey,
    pub before: f64,
    pub after: f64,
}

/// The running jobs that one account's limit would kill.
pub struct Kill {
    pub account: Text,
    /// Such as `78 (u01)`.
    pub jobs: Vec<String>,
    /// When they would reach the limit; none if they are past it already.
    pub at: Option<Time>,
}

pub fn checksum(recipe: &str) -> String {
    format!("{:08x}", crc32fast::hash(recipe.as_bytes()))
}

impl DraftPlan {
    /// Leaves out the values of the accounts that `is_held` takes, and of their users. Says whose would have changed.
    pub fn leave_out(&mut self, is_held: impl Fn(&Change) -> bool) -> BTreeSet<Text> {
        // The user root fixes the scale of everyone's priorities.
        let is_held = |change: &Change| change.user != ROOT && is_held(change);
        self.rows.retain(|row| !is_held(&row.change));
        let held: BTreeSet<Text> =
            self.plan.changes.extract_if(.., |change| is_held(change)).map(|change| change.account).collect();
        let (moves, kills) = (std::mem::take(&mut self.moves), std::mem::take(&mut self.kills));
        self.set_moves(moves.into_iter().filter(|it| !held.contains(&it.key.account)));
        self.set_kills(kills.into_iter().filter(|it| !held.contains(&it.account)).collect());
        held
    }

    /// Has the guards refuse the plan for the sheet's `suspects`, and for the values that it loses.
    pub fn suspect(&mut self, suspects: &[Suspect]) {
        let others = self.doubtful.iter().filter(|lost| suspects.iter().all(|it| it.account != lost.account));
        self.plan.suspects = suspects.iter().chain(others).map(|it| it.why.clone()).collect();
    }

    /// Keeps the moves that are notable.
    pub(super) fn set_moves(&mut self, moves: impl Iterator<Item = Move>) {
        let distance = |it: &Move| (it.after - it.before).abs();
        // A move from 0.7 to 0.8 comes to slightly more than 0.1 in floating point.
        self.moves = moves.filter(|it| distance(it) > NOTABLE_MOVE + 1e-9).collect();
        self.moves.sort_by(|a, b| distance(b).total_cmp(&distance(a)));
        self.plan.effects.get_or_insert_default().moved_users = self.moves.len();
    }

    pub(super) fn set_defaulted(&mut self, accounts: Vec<String>) {
        self.plan.effects.get_or_insert_default().defaulted_accounts = accounts.len();
        self.defaulted = accounts;
    }

    pub(super) fn set_kills(&mut self, kills: Vec<Kill>) {
        let jobs: BTreeSet<&String> = kills.iter().flat_map(|kill| &kill.jobs).collect();
        self.plan.effects.get_or_insert_default().killed_jobs = jobs.len();
        self.kills = kills;
    }
}

#[derive(Debug, Clone)]
pub struct DraftRow {
    pub change: Change,
    pub spending: Option<Spending>,
    /// Slurm's own count against a limit.
    pub counter_hours: Option<Hours>,
    pub fairshare_now: Option<f64>,
    pub wanted: Option<f64>,
    /// The factor that results.
    pub fairshare: Option<f64>,
}

impl DraftRow {
    pub fn new(change: Change) -> Self {
        Self { change, spending: None, counter_hours: None, fairshare_now: None, wanted: None, fairshare: None }
    }

    pub fn is_change(&self) -> bool {
        self.change.before != self.change.after
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct ConfLine {
    pub key: &'static str,
    pub value: String,
    pub now: String,
}

impl ConfLine {
    pub fn new(key: &'static str, value: impl ToString, now: impl ToString) -> Self {
        Self { key, value: value.to_string(), now: now.to_string() }
    }
}

/// The cluster as a plan finds it: the store, and what sfair has written since the last pull.
pub struct Base<'a> {
    /// With the shares and limits that the administrators set, and none that sfair wrote.
    pub own: ClusterData,
    pub at: Time,
    data: &'a ClusterData,
    journal: Journal,
    /// The tree that the plan will be applied to, whatever `at` is.
    latest: Tree,
    /// `at` was asked for, so the plan ages from `now`.
    is_chosen: bool,
    now: Time,
}

impl<'a> Base<'a> {
    /// `at` is the instant whose usage counts, if not the data's own.
    pub fn new(data: &'a ClusterData, at: Option<Time>, now: Time) -> Result<Self> {
        let (cluster, mut own) = (&data.cluster, data.clone());
        if cluster.settings.last().value.pbs.is_some() {
            return Err(Error::new(format!("{} is a PBS cluster, and plans are for sacctmgr", cluster.name))
                .hint("`sfair shares --format csv` gives the values to set by other means"));
        }
        cluster.settings.last().value.require(Need::Fairshare)?;
        own.cluster.roster = cluster.own_roster().clone();
        let (journal, latest) = (data.store.journal(&cluster.name)?, cluster.roster.tree_at(Time::NEVER));
        Ok(Self { own, at: at.unwrap_or(cluster.as_of), data, journal, latest, is_chosen: at.is_some(), now })
    }

    /// The settings under which the plan will be applied.
    pub fn settings(&self) -> &Settings {
        &self.data.cluster.settings.last().value
    }

    /// Whether `at` lies between the end of the data and now, so that Slurm's live figures belong with it.
    pub fn is_of_the_present(&self) -> bool {
        let (as_of, slack) = (self.data.cluster.as_of, self.settings().calc_period);
        (as_of - slack..=self.now.max(as_of) + slack).contains(&self.at)
    }

    /// Whether priorities that sfair wrote are in Slurm.
    pub fn has_exported_priorities(&self) -> bool {
        self.journal.in_force(PlanKind::Priority).is_some()
    }

    /// The plan whose values of this kind are in Slurm, or that last found them right.
    pub fn last_plan(&self, kind: PlanKind) -> Option<&Plan> {
        self.journal.standing().map(|entry| &entry.plan).find(|plan| plan.kind == kind)
    }

    /// Tells one config file's stages and units from another's. It is empty without any.
    pub fn policy_checksum(&self) -> String {
        let cluster = &self.own.cluster;
        let units: Vec<_> =
            cluster.units.iter().filter_map(|unit| Some((&unit.name, unit.expression.as_ref()?))).collect();
        if cluster.stages.is_empty() && units.is_empty() {
            return String::new();
        }
        checksum(&serde_json::json!([cluster.stages, units]).to_string())
    }

    pub fn has_accepted_sheet(&self) -> bool {
        self.journal.standing().any(|entry| !entry.plan.accepts.is_empty())
    }

    /// Has `draft` rest on the budgets: it accepts the sheet's rows, ends with their period, and knows who is unknown.
    pub fn rest_on(&self, balances: &Balances, draft: &mut DraftPlan) {
        draft.plan.accepts = review::edited_rows(&self.own, &self.journal);
        let live = || balances.balances.iter().filter(|balance| self.exists(balance.assoc));
        let end =
            live().filter_map(|balance| balance.period_end).filter(|&end| end > self.at).chain(self.next_reset()).min();
        draft.plan.period_end = end.map(|end| end.local(draft.zone).fixed_offset());
        let unknown = |balance: &Balance| {
            Some(Suspect { account: balance.account.clone(), why: why_unknown(balances, balance)? + "." })
        };
        draft.unknown = live().filter_map(unknown).collect();
    }

    /// When Slurm next clears its usage, if it ever does.
    pub fn next_reset(&self) -> Option<Time> {
        self.settings().reset_period.map(|period| period.around(self.at, self.data.cluster.zone).to)
    }

    /// Whether the association is still there to be changed.
    pub fn exists(&self, assoc: AssocIndex) -> bool {
        self.latest[assoc].live
    }

    /// What sfair has written to `slot` since the last pull.
    fn unseen(&self, slot: &Slot) -> Option<Value> {
        let (entry, value) = self.journal.last_written(slot)?;
        (entry.at > self.data.cluster.as_of || entry.generation == self.data.store.generation()).then_some(value)
    }

    /// What Slurm has now, as far as the store knows.
    pub fn current(&self, assoc: AssocIndex, setting: &Setting) -> Value {
        let association = self.latest.association(assoc);
        self.unseen(&(association.key(), setting.clone())).unwrap_or_else(|| setting.read(association))
    }

    /// The value that sfair replaced, if the current one is sfair's.
    pub fn original(&self, assoc: AssocIndex, setting: &Setting) -> Option<Value> {
        self.journal.original(&(self.key(assoc), setting.clone()), self.current(assoc, setting))
    }

    /// The associations and settings of this kind that sfair has ever written to, in order.
    pub fn written(&self, kind: PlanKind) -> Vec<(AssocIndex, Setting)> {
        let slots = self.journal.slots().filter(|slot| slot.1.kind() == kind);
        let found = slots.filter_map(|(key, setting)| Some((self.data.cluster.roster.find(key)?, setting.clone())));
        let mut found: Vec<_> = found.filter(|&(assoc, _)| self.exists(assoc)).collect();
        found.sort();
        found
    }

    fn key(&self, assoc: AssocIndex) -> AssocKey {
        self.latest.association(assoc).key()
    }

    pub fn row(&self, assoc: AssocIndex, setting: Setting, after: Value) -> DraftRow {
        let before = self.current(assoc, &setting);
        DraftRow::new(Change::new((self.key(assoc), setting), before, after))
    }

    /// The controller's, which may be an earlier plan's rather than slurm.conf's.
    pub fn running_dampening(&self) -> f64 {
        self.journal.dampening().unwrap_or(self.settings().dampening)
    }

    /// The row that gives the controller a dampening. It is a change whenever a reconfigure could have undone it.
    pub fn dampening_row(&self, wanted: f64) -> Option<DraftRow> {
        let (running, configured) = (self.running_dampening(), self.settings().dampening);
        let before = [running, configured].into_iter().find(|&known| known != wanted)?;
        let [before, after] = [before, wanted].map(|factor| Value::Number(factor as i64));
        Some(DraftRow::new(Change::new(dampening_slot(), before, after)))
    }

    /// Slurm's own factors, with the shares that it really has.
    pub fn slurm_now(&self, snapshot: &Snapshot) -> Result<Vec<FairshareResult>> {
        let mut tree = self.data.cluster.roster.tree_at(self.at);
        for (assoc, setting) in self.written(PlanKind::Shares) {
            if let Some(value) = self.unseen(&(self.key(assoc), setting.clone())) {
                setting.write(tree.association_mut(assoc), value);
            }
        }
        slurm_with(snapshot, tree, self.journal.dampening().unwrap_or(snapshot.settings.dampening))
    }

    pub fn draft(&self, kind: PlanKind, source: String, reads_usage: bool, rows: Vec<DraftRow>) -> Result<DraftPlan> {
        let cluster = &self.data.cluster;
        let local = |time: Time| time.local(cluster.zone).fixed_offset();
        let is_user = |association: &&Association| association.is_user() && association.user != ROOT;
        let users = self.latest.walk().map(|assoc| self.latest.association(assoc)).filter(is_user).count();
        let plan = Plan {
            cluster: cluster.name.clone(),
            kind,
            source,
            usage_at: reads_usage.then(|| local(self.at)),
            period_end: self.next_reset().filter(|_| reads_usage).map(local),
            ages_from: local(if reads_usage && !self.is_chosen { self.at } else { self.now }),
            associations: self.latest.walk().count(),
            counters_read_at: None,
            recipe: String::new(),
            suspects: Vec::new(),
            accepts: Vec::new(),
            effects: Some(Effects { users, accounts: self.latest.accounts().skip(1).count(), ..Effects::default() }),
            changes: rows.iter().filter(|row| row.is_change()).map(|row| row.change.clone()).collect(),
        };
        plan.check()?;
        Ok(DraftPlan {
            plan,
            zone: cluster.zone,
            reads_raw_usage: false,
            rows,
            conf: Vec::new(),
            doubts: Vec::new(),
            notes: Vec::new(),
            warnings: Vec::new(),
            moves: Vec::new(),
            defaulted: Vec::new(),
            kills: Vec::new(),
            unknown: Vec::new(),
            doubtful: Vec::new(),
        })
    }
}

/// Says so if these `(now, planned)` factors put everyone in the same order.
pub(super) fn same_order_note(pairs: Vec<(f64, f64)>, settings: &Settings) -> Option<String> {
    let mirrored = pairs.iter().map(|&(now, planned)| (planned, now)).collect();
    if [pairs, mirrored].map(out_of_order) != [0, 0] {
        return None;
    }
    let others = settings.priority_weights.keys().any(|factor| !["fairshare", "assoc"].contains(&factor.as_str()));
    Some(match others {
        true => "The accounts' order stays the same; only the gaps change, against the other priority factors.".into(),
        false => {
            "The accounts' order stays the same, and no other factor has weight, so jobs will start in the same order."
                .into()
        }
    })
}

/// Without the multifactor plugin, no factor counts.
pub(super) fn plugin_line(settings: &Settings) -> Option<ConfLine> {
    settings.basic_priority.then(|| ConfLine::new("PriorityType", "priority/multifactor", "priority/basic"))
}
