//! Stages: what happens to an account as its budget is used up, and beyond.

use serde::{Deserialize, Serialize};

use super::Text;
use super::error::{Error, Result};

/// As in `sacctmgr`, it removes a limit.
const NO_LIMIT: i64 = -1;

/// A `[[stage]]` of the config file. What it leaves unsaid stays as the stage before had it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BudgetStage {
    pub name: Text,
    /// A percentage of the budget's own hours.
    pub at: f64,
    /// The names of the budgets that it applies to; `None` is all.
    pub budgets: Option<Vec<Text>>,
    pub factor: Option<f64>,
    pub max_jobs: Option<i64>,
    pub stop: Option<bool>,
}

/// A site's stages, in order of `at`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Vec<BudgetStage>")]
pub struct Stages(Vec<BudgetStage>);

/// What stages do to an association's jobs.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Restrictions {
    /// The most that the priority factor may be.
    pub factor: Option<f64>,
    /// The most jobs that may run at once.
    pub max_jobs: Option<i64>,
    /// No job may start.
    pub stop: bool,
}

impl BudgetStage {
    pub fn applies_to(&self, budget: &str) -> bool {
        self.budgets.as_ref().is_none_or(|names| names.iter().any(|name| name.eq_ignore_ascii_case(budget)))
    }

    fn shares_a_budget_with(&self, other: &Self) -> bool {
        self.budgets.as_ref().is_none_or(|names| names.iter().any(|name| other.applies_to(name)))
    }

    fn check(&self) -> Result<()> {
        let fault = match self {
            _ if self.name.trim().is_empty() => return Err(Error::new("a stage has an empty name")),
            _ if !self.at.is_finite() || self.at < 0.0 => "`at` is a percentage of 0 or more",
            _ if self.at > 0.0 && self.at <= 2.0 => "`at` is a percentage, so write 80 and not 0.8",
            Self { factor: Some(factor), .. } if !(0.0..=1.0).contains(factor) => "`factor` is from 0 to 1",
            Self { max_jobs: Some(jobs), .. } if !(NO_LIMIT..=i32::MAX.into()).contains(jobs) => {
                "`max_jobs` is a number of jobs, or -1 to lift an earlier stage's"
            }
            Self { budgets: Some(names), .. } if names.is_empty() => "`budgets` is empty; leave it out to mean all",
            _ => return Ok(()),
        };
        Err(Error::new(fault).at(format!("the stage '{}'", self.name)))
    }
}

impl TryFrom<Vec<BudgetStage>> for Stages {
    type Error = Error;

    fn try_from(mut stages: Vec<BudgetStage>) -> Result<Self> {
        stages.iter().try_for_each(BudgetStage::check)?;
        stages.sort_by(|a, b| a.at.total_cmp(&b.at));
        for (place, stage) in stages.iter().enumerate() {
            for other in stages[..place].iter().filter(|other| other.shares_a_budget_with(stage)) {
                let (first, second) = (&other.name, &stage.name);
                if first == second {
                    return Err(Error::new(format!("two stages of one budget are named '{first}'")));
                } else if other.at == stage.at {
                    let at = stage.at;
                    return Err(Error::new(format!("the stages '{first}' and '{second}' both begin at {at}%")));
                }
            }
        }
        Ok(Self(stages))
    }
}

impl std::ops::Deref for Stages {
    type Target = [BudgetStage];
    fn deref(&self) -> &[BudgetStage] {
        &self.0
    }
}

impl Restrictions {
    /// What holds once `stage` follows the stages that gave these.
    pub fn then(self, stage: &BudgetStage) -> Self {
        Self {
            factor: stage.factor.or(self.factor).filter(|&factor| factor < 1.0),
            max_jobs: stage.max_jobs.or(self.max_jobs).filter(|&jobs| jobs != NO_LIMIT),
            stop: stage.stop.unwrap_or(self.stop),
        }
    }

    /// The stricter of each.
    pub fn and(self, other: Self) -> Self {
        Self {
            factor: self.factor.into_iter().chain(other.factor).reduce(f64::min),
            max_jobs: self.max_jobs.into_iter().chain(other.max_jobs).min(),
            stop: self.stop || other.stop,
        }
    }

    pub fn capped(self, factor: f64) -> f64 {
        self.factor.map_or(factor, |most| factor.min(most))
    }
}
