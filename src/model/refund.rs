//! Refunds: jobs whose charge is given back.

use serde::{Deserialize, Serialize};

use super::Text;
use super::time::{Time, Window};
use super::tree::AssocIndex;

/// A row of a budget sheet that gives a job back.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Refund {
    pub line: usize,
    pub account: Text,
    pub cluster: String,
    /// As the row names it.
    pub job: Text,
    /// `None` is every TRES.
    pub tres: Option<Text>,
    /// When the hours come back. Without a date, they come back as they are charged.
    pub from: Option<Time>,
    /// The fraction of the charge that comes back.
    pub part: f64,
    pub runs: Vec<JobRun>,
}

/// A run of a job that a refund names.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct JobRun {
    pub job_id: i64,
    /// The array or heterogeneous job that it is part of.
    pub whole_id: Option<i64>,
    pub label: Text,
    pub submit: Time,
    pub span: Window,
    #[serde(skip)]
    pub payer: Option<AssocIndex>,
    /// No further run of its job can follow it.
    pub is_last: bool,
    pub is_running: bool,
}

impl Refund {
    /// A refund of `gres/gpu` is of every type of GPU.
    pub fn covers(&self, tres: &str) -> bool {
        self.tres.as_ref().is_none_or(|own| own == tres || own == super::tres::untyped(tres))
    }
}
