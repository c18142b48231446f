//! One changed limit of an association or a QOS, or a QOS's priority or usage factor.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::sync::Arc;

use super::limits::words::naming::quantity;
use crate::engine::subject;
use crate::model::Text;
use crate::model::cluster::Cluster;
use crate::model::error::{Error, Result};
use crate::model::limits::{Limit, Limits};
use crate::model::tres::BUILT_IN;
use crate::model::units::Minutes;
use crate::output::number::{self, counted};
use crate::output::prose::{duration, hours_of, listed};
use crate::policy::limits::counters::Quantity;
use crate::policy::limits::rules::is_group;
use crate::source::sacctmgr::options;

const OF_QOS: [&str; 2] = ["Priority", "UsageFactor"];

#[derive(Debug, Clone)]
pub struct LimitChange {
    /// An account, `USER@ACCOUNT` or `qos/NAME`.
    who: String,
    /// As `sacctmgr` spells it.
    name: String,
    /// `None` for one of `OF_QOS`.
    limit: Option<Limit>,
    value: String,
}

impl LimitChange {
    /// One for each value of `WHO:LIMIT=VALUE`. In `cpu=80,160`, the second value has the TRES of the first.
    pub fn parse(text: &str) -> Result<Vec<Self>> {
        let parts = text.split_once('=').and_then(|(left, values)| Some((left.rsplit_once(':')?, values.trim())));
        let ((who, name), values) =
            parts.filter(|((who, _), values)| !who.is_empty() && !values.is_empty()).ok_or_else(|| {
                Error::new(format!("'{text}' is not WHO:LIMIT=VALUE"))
                    .hint("write it as physics:GrpJobs=20 or qos/normal:MaxTRESPerUser=cpu=160")
            })?;
        let (who, is_of_qos) = (who.trim().to_owned(), who.trim().starts_with("qos/"));
        let (name, limit, only_tres) =
            match OF_QOS.into_iter().find(|known| is_of_qos && known.eq_ignore_ascii_case(name.trim())) {
                Some(known) => (known.into(), None, None),
                None => options::limit_named(name.trim(), is_of_qos)
                    .map(|(limit, tres)| (format!("{limit:?}"), Some(limit), tres))?,
            };
        if limit.is_some_and(|limit| matches!(Quantity::of(limit), Quantity::SubmittedJobs | Quantity::Nothing)) {
            return Err(Error::new(format!(
                "{name} would change nothing in a replay, which takes the submissions as they were"
            )));
        }
        let mut all: Vec<String> = Vec::new();
        for value in values.split(',').map(str::trim) {
            let before = all.last().and_then(|last| last.rsplit_once('=')).map(|(before, _)| before.to_owned());
            match (all.last_mut(), only_tres.map(String::from).or(before)) {
                (Some(last), _) if value.contains('=') => *last += &format!(",{value}"),
                (_, Some(before)) if !value.contains('=') => all.push(format!("{before}={value}")),
                _ => all.push(value.into()),
            }
        }
        Ok(all.into_iter().map(|value| Self { who: who.clone(), name: name.clone(), limit, value }).collect())
    }

    fn tres(&self) -> impl Iterator<Item = &str> {
        self.value.split(',').filter_map(|entry| Some(entry.split_once('=')?.0))
    }

    /// Two changes of one setting exclude each other.
    pub fn setting(&self) -> String {
        format!("{}:{} {}", self.who, self.name, self.tres().collect::<Vec<_>>().join(","))
    }

    /// The change in plain words, with the value that it replaces.
    pub fn in_words(&self, cluster: &Cluster) -> Option<String> {
        let qos = self.who.strip_prefix("qos/").map(str::to_lowercase);
        let qos = qos.map(|name| cluster.qos.get(name.as_str()).map(|history| &history.last().value));
        let Some(limit) = self.limit else {
            let (qos, value) = (qos??, &self.value);
            let (what, today) = match self.name == OF_QOS[0] {
                true => ("priority", qos.priority.unwrap_or(0) as f64),
                false => ("usage factor", qos.usage_factor),
            };
            return Some(format!("a {what} of {value} for the QOS {} (today {today})", qos.name));
        };
        let (before, holder) = match qos {
            Some(qos) => (&qos?.limits, format!("the QOS {}", qos?.name)),
            None => {
                let assoc = subject::ever_named(cluster, &self.who).ok()?[0];
                (&cluster.own_roster().latest(assoc).limits, self.who.replace('@', " in "))
            }
        };
        let is_inherited = qos.is_none() && !is_group(limit) && !self.who.contains('@');
        let whose = match self.name.as_str() {
            name if name.ends_with("PerUser") || is_inherited => format!("each user in {holder}"),
            name if name.ends_with("PerAccount") => format!("each account in {holder}"),
            _ => holder,
        };
        let mut after = before.clone();
        options::modify_limit(&mut after, limit, &self.value).ok()?;
        let values = |limits: &Limits| -> BTreeMap<Text, i64> {
            let count = limits.count(limit).map(|count| (Text::default(), count));
            limits.per_tres(limit).into_iter().flat_map(|tres| tres.0.clone()).chain(count).collect()
        };
        let [mut before, mut after] = [before, &after].map(values);
        if before != after {
            let same: Vec<Text> = before.keys().filter(|&it| before.get(it) == after.get(it)).cloned().collect();
            [&mut before, &mut after].into_iter().for_each(|all| all.retain(|tres, _| !same.contains(tres)));
        }
        let [before, after] = [before, after].map(|all| {
            let each: Vec<String> = all.iter().map(|(tres, &value)| amount(limit, tres, value)).collect();
            Some(listed(&each)).filter(|text| !text.is_empty())
        });
        let (bound, when) = (if limit == Limit::MinTRESPerJob { "least" } else { "most" }, when(limit));
        Some(match after {
            Some(after) => {
                format!("at {bound} {after} {when} for {whose} (today {})", before.as_deref().unwrap_or("no limit"))
            }
            None => format!("no {} for {whose} (today {})", self.name, before.as_deref().unwrap_or("none")),
        })
    }

    /// Whether it gives an account a budget that Slurm enforces by itself.
    pub fn is_budget(&self) -> bool {
        self.limit == Some(Limit::GrpTRESMins) && !self.who.contains(['@', '/'])
    }

    /// The change holds for all of the cluster's history.
    pub fn apply(&self, cluster: &mut Cluster) -> Result<()> {
        self.check_tres(cluster)?;
        let modify =
            |limits: &mut Limits| self.limit.map_or(Ok(()), |limit| options::modify_limit(limits, limit, &self.value));
        let Some(name) = self.who.strip_prefix("qos/").map(str::to_lowercase) else {
            let assocs = subject::ever_named(cluster, &self.who)?;
            for roster in [&mut cluster.roster].into_iter().chain(cluster.unexported.as_mut().map(Arc::make_mut)) {
                for &assoc in &assocs {
                    roster.states_mut(assoc).try_for_each(|state| modify(&mut state.limits))?;
                }
            }
            return Ok(());
        };
        let unknown = Error::unknown("QOS", &name, cluster.qos.keys());
        for qos in cluster.qos.get_mut(name.as_str()).ok_or(unknown)?.values_mut() {
            if self.limit.is_some() {
                modify(&mut qos.limits)
            } else {
                options::set_qos(qos, &self.name, &self.value)
            }?;
        }
        Ok(())
    }

    /// A limit on a TRES that the cluster lacks would seem to have no effect.
    fn check_tres(&self, cluster: &Cluster) -> Result<()> {
        let settings = &cluster.settings.last().value;
        let of_nodes = settings.partitions.values().flat_map(|partition| &partition.nodes).map(|kind| &kind.tres);
        let sizes = cluster.sizes.iter().map(|size| &size.tres).chain(of_nodes).flat_map(|tres| tres.0.keys());
        let known: Vec<&str> =
            sizes.chain(settings.rules.licenses.keys()).map(|name| name.as_str()).chain(BUILT_IN).collect();
        match self.tres().find(|name| !known.contains(&name.to_lowercase().as_str())) {
            Some(name) => Err(Error::unknown("TRES", name, std::collections::BTreeSet::from_iter(known))),
            None => Ok(()),
        }
    }
}

/// `160 CPUs`, `3 jobs`
fn amount(limit: Limit, tres: &str, value: i64) -> String {
    match Quantity::of(limit) {
        Quantity::RunningJobs | Quantity::AccruingJobs => counted(value as usize, "job"),
        Quantity::Wall | Quantity::JobTime => duration(Minutes(value).seconds()),
        Quantity::RunMinutes | Quantity::Spent | Quantity::JobTresMinutes => {
            format!("{} {}", number::amount(Minutes(value).hours()), hours_of(tres))
        }
        _ => quantity(tres, value),
    }
}

/// What follows the amount.
fn when(limit: Limit) -> &'static str {
    match Quantity::of(limit) {
        Quantity::AccruingJobs => "gaining age at once",
        Quantity::RunMinutes => "left to run at once",
        Quantity::Spent | Quantity::Wall => "of use in all",
        Quantity::JobTime | Quantity::JobTres | Quantity::JobTresMinutes => "a job",
        Quantity::JobTresPerNode => "a node in each job",
        _ => "at once",
    }
}

impl Display for LimitChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}={}", self.who, self.name, self.value)
    }
}
