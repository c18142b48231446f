//! One changed limit of an association or a QOS, or a QOS's priority or usage factor.

use std::fmt::{self, Display};

use crate::engine::subject;
use crate::model::cluster::Cluster;
use crate::model::error::{Error, Result};
use crate::model::limits::{Limit, LimitValue, Limits};
use crate::model::tres::BUILT_IN;
use crate::policy::limits::counters::Quantity;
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

    pub fn present_value(&self, cluster: &Cluster) -> Option<String> {
        let of = |limits: &Limits| match limits.0.get(&self.limit?) {
            Some(LimitValue::Count(count)) => Some(count.to_string()),
            Some(LimitValue::PerTres(tres)) => Some(tres.to_string()),
            None => Some("none".into()),
        };
        let Some(name) = self.who.strip_prefix("qos/") else {
            return of(&cluster.roster.latest(subject::ever_named(cluster, &self.who).ok()?[0]).limits);
        };
        let qos = &cluster.qos.get(name.to_lowercase().as_str())?.last().value;
        let other =
            if self.name == OF_QOS[0] { qos.priority.unwrap_or(0).to_string() } else { qos.usage_factor.to_string() };
        of(&qos.limits).or(Some(other))
    }

    /// The change holds for all of the cluster's history.
    pub fn apply(&self, cluster: &mut Cluster) -> Result<()> {
        self.check_tres(cluster)?;
        let modify =
            |limits: &mut Limits| self.limit.map_or(Ok(()), |limit| options::modify_limit(limits, limit, &self.value));
        let Some(name) = self.who.strip_prefix("qos/").map(str::to_lowercase) else {
            for assoc in subject::ever_named(cluster, &self.who)? {
                cluster.roster.states_mut(assoc).try_for_each(|state| modify(&mut state.limits))?;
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

impl Display for LimitChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}={}", self.who, self.name, self.value)
    }
}
