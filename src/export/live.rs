//! What Slurm has at this moment.

use foldhash::HashMap;

use crate::model::amounts;
use crate::model::association::{AssocKey, Association, Shares};
use crate::model::error::{Error, Result};
use crate::model::limits::{Limit, LimitValue};
use crate::model::plan::{Change, Setting, Value};
use crate::model::settings::{Need, Settings};
use crate::slurm;
use crate::source::slurm_conf;

const FORMAT: &str = "format=Account,User,Partition,ParentName,Fairshare,Priority,GrpTRESMins,GrpJobs,GrpTRES";

pub struct Live {
    associations: HashMap<AssocKey, Association>,
    dampening: Option<i64>,
}

impl Live {
    /// All that is needed to look up `changes`.
    pub fn read(cluster: &str, changes: &[Change]) -> Result<Self> {
        // Without WOPLimits, an inherited priority would look like the association's own.
        let arguments = ["-nP", "show", "assoc", "where", &format!("cluster={cluster}"), "WOPLimits", FORMAT];
        let listing = slurm::output("sacctmgr", &arguments)?;
        let read = |line: &str| {
            let found = association(line).map(|association| (association.key(), association));
            found.ok_or_else(|| Error::new(format!("cannot read what sacctmgr printed: {line:?}")))
        };
        let associations: HashMap<_, _> =
            listing.lines().filter(|line| !line.is_empty()).map(read).collect::<Result<_>>()?;
        if associations.is_empty() {
            return Err(Error::new(format!(
                "the plan is for the cluster {cluster}, which sacctmgr here does not show"
            ))
            .hint("run this on a host of that cluster; `sacctmgr show clusters` lists those known here"));
        }
        let needs_dampening = changes.iter().any(|change| change.setting == Setting::Dampening);
        let dampening = needs_dampening.then(|| settings(cluster)).transpose()?.map(|it| it.dampening as i64);
        Ok(Self { associations, dampening })
    }

    /// `None` if the association is gone.
    pub fn value(&self, change: &Change) -> Option<Value> {
        match &change.setting {
            Setting::Dampening => self.dampening.map(Value::Number),
            setting => self.read_value(&change.key(), setting),
        }
    }

    pub fn read_value(&self, key: &AssocKey, setting: &Setting) -> Option<Value> {
        self.associations.get(key).map(|association| setting.read(association))
    }

    pub fn has(&self, change: &Change) -> bool {
        self.value(change) == Some(change.after)
    }

    /// The accounts above an association, nearest first.
    pub fn ancestors(&self, key: &AssocKey) -> impl Iterator<Item = &str> {
        let above = |key: &AssocKey| {
            let parent = &self.associations.get(key)?.parent;
            self.associations.get(&AssocKey::of_account(parent))
        };
        let path = std::iter::successors(above(key), move |account| above(&account.key()));
        path.take(self.associations.len()).map(|account| account.account.as_str())
    }
}

/// The running controller's settings.
pub fn settings(cluster: &str) -> Result<Settings> {
    let config = slurm::output("scontrol", &["-M", cluster, "show", "config"])?;
    let settings = slurm_conf::parse("scontrol show config", &config)?.general;
    let settings = settings.ok_or_else(|| Error::new("scontrol showed no settings"))?;
    settings.require(Need::Fairshare).and(settings.require(Need::Priority)).map(|()| settings)
}

/// Whether `AccountingStorageEnforce` has `safe`: in the running controller, or else in the `stored` settings.
pub fn is_safe(cluster: &str, stored: &Settings) -> bool {
    settings(cluster).as_ref().unwrap_or(stored).enforce.contains("safe")
}

/// A line in `FORMAT`. It is read apart from imports, which fill blanks from the store and may skip rows.
fn association(line: &str) -> Option<Association> {
    let fields: Vec<&str> = line.split('|').collect();
    let [account, user, partition, parent, shares, priority, minutes, ref holds @ ..] = fields[..] else {
        return None;
    };
    let mut association = Association::plain(AssocKey::new(account, user, partition));
    if !parent.is_empty() {
        association.parent = parent.into();
    }
    association.shares = if shares == "parent" { Shares::Parent } else { Shares::from_slurm(shares.parse().ok()?) };
    association.priority = if priority.is_empty() { None } else { Some(priority.parse().ok()?) };
    association.limits.set(Limit::GrpTRESMins, Some(LimitValue::PerTres(amounts::tres(minutes)?)));
    if let [jobs, tres] = holds {
        association.limits.set(Limit::GrpJobs, jobs.parse().ok().map(LimitValue::Count));
        association.limits.set(Limit::GrpTRES, Some(LimitValue::PerTres(amounts::tres(tres)?)));
    }
    Some(association)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_on_sizes_are_read_in_mib() {
        let read = association("a|||root|1||cpu=60,mem=2000G,gres/gpumem=80G").unwrap();
        let minutes = ["cpu", "mem", "gres/gpumem", "node"].map(|tres| Setting::Minutes(tres.into()).read(&read));
        assert_eq!(minutes.map(Value::number), [Some(60), Some(2000 * 1024), Some(80 * 1024), None]);
    }
}
