//! A quality of service.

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
}

impl Qos {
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
        }
    }
}
