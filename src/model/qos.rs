//! A quality of service.

use std::collections::BTreeSet;

use super::Text;
use super::limits::Limits;

#[derive(Debug, Clone, PartialEq)]
pub struct Qos {
    pub id: Option<i64>,
    pub name: Text,
    pub deleted: bool,
    /// `sacctmgr`'s words, joined by commas: `DenyOnLimit,NoDecay`.
    pub flags: Text,
    pub priority: Option<i64>,
    pub usage_factor: f64,
    pub usage_threshold: Option<f64>,
    pub limit_factor: Option<f64>,
    pub limits: Limits,
    /// The QOS whose jobs it may preempt, in order of name and joined by commas.
    pub preempt: Text,
    /// `cancel`, `requeue`, `suspend` or `off`. Empty for the cluster's.
    pub preempt_mode: Text,
}

impl Qos {
    /// Takes a list with commas. If its names have signs, as in `+a,-b`, they are added to the present ones or taken out.
    pub fn set_preempt(&mut self, list: &str) {
        let kept = if list.starts_with(['+', '-']) { self.preempt.as_str() } else { "" };
        let mut names: BTreeSet<&str> = kept.split(',').collect();
        for name in list.split(',').map(str::trim) {
            match name.strip_prefix('-') {
                Some(name) => names.remove(name),
                None => names.insert(name.trim_start_matches('+')),
            };
        }
        names.remove("");
        self.preempt = Vec::from_iter(names).join(",").to_lowercase().into();
    }

    pub fn enforced_threshold(&self) -> Option<f64> {
        self.usage_threshold.filter(|_| self.has_flag("EnforceUsageThreshold"))
    }

    pub fn has_flag(&self, flag: &str) -> bool {
        self.flags.split(',').any(|own| own.eq_ignore_ascii_case(flag))
    }
}

impl Default for Qos {
    fn default() -> Self {
        Self {
            id: None,
            name: Text::default(),
            deleted: false,
            flags: Text::default(),
            priority: None,
            usage_factor: 1.0,
            usage_threshold: None,
            limit_factor: None,
            limits: Limits::default(),
            preempt: Text::default(),
            preempt_mode: Text::default(),
        }
    }
}
