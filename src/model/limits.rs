//! The limits that an association or a QOS can carry.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::tres::Tres;

/// A limit, under the name that `sacctmgr` gives it. Wall limits are in minutes.
#[allow(clippy::upper_case_acronyms)]
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Limit {
    GrpJobs,
    GrpJobsAccrue,
    GrpSubmitJobs,
    GrpWall,
    GrpTRES,
    GrpTRESMins,
    GrpTRESRunMins,
    MaxJobs,
    MaxJobsAccrue,
    MaxJobsAccruePerAccount,
    MaxJobsAccruePerUser,
    MaxJobsPerAccount,
    MaxJobsPerUser,
    MaxSubmitJobs,
    MaxSubmitJobsPerAccount,
    MaxSubmitJobsPerUser,
    MaxWallDurationPerJob,
    MaxTRESPerJob,
    MaxTRESPerNode,
    MaxTRESPerAccount,
    MaxTRESPerUser,
    MaxTRESMinsPerJob,
    MaxTRESRunMins,
    MaxTRESRunMinsPerAccount,
    MaxTRESRunMinsPerUser,
    MinTRESPerJob,
}

impl Limit {
    /// Whether the limit has a value for each TRES, rather than one count.
    pub fn is_per_tres(self) -> bool {
        use Limit::*;
        matches!(self, GrpTRES | GrpTRESMins | GrpTRESRunMins) || self >= MaxTRESPerJob
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum LimitValue {
    Count(i64),
    PerTres(Tres),
}

/// The limits set on one row. 0 is a real limit; an unset one is absent.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits(pub BTreeMap<Limit, LimitValue>);

impl Limits {
    pub fn set(&mut self, limit: Limit, value: Option<LimitValue>) {
        match value {
            Some(LimitValue::PerTres(tres)) if tres.is_empty() => self.0.remove(&limit),
            Some(value) => self.0.insert(limit, value),
            None => self.0.remove(&limit),
        };
    }

    pub fn count(&self, limit: Limit) -> Option<i64> {
        match self.0.get(&limit)? {
            LimitValue::Count(count) => Some(*count),
            LimitValue::PerTres(_) => None,
        }
    }

    pub fn per_tres(&self, limit: Limit) -> Option<&Tres> {
        match self.0.get(&limit)? {
            LimitValue::PerTres(tres) => Some(tres),
            LimitValue::Count(_) => None,
        }
    }
}
