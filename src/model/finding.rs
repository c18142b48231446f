//! Something that an administrator should look at, with its evidence and a remedy.

use serde::{Deserialize, Serialize};

use super::Text;

/// In rising order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Notice,
    Warning,
    Critical,
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Notice => "notice",
            Self::Warning => "warning",
            Self::Critical => "critical",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    /// `kind` or `kind/subject`, such as `runaway-jobs/team-a`: the same from night to night.
    pub key: String,
    pub severity: Severity,
    pub account: Option<Text>,
    /// One sentence.
    pub summary: String,
    pub evidence: String,
    pub remedy: String,
    /// A command that shows more, or makes a start on the remedy.
    pub command: Option<String>,
}

impl Finding {
    /// What findings about different subjects have in common: the key up to its first `/`.
    pub fn kind(&self) -> &str {
        self.key.split_once('/').map_or(&self.key, |(kind, _)| kind)
    }

    /// Whether `key` is its own, or the start of its own up to a `/`.
    pub fn is_under(&self, key: &str) -> bool {
        self.key.strip_prefix(key).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}
