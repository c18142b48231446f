//! What an hour costs.

use std::collections::BTreeMap;

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use super::Text;
use super::time::Time;

/// The rows of a rate sheet, by the account that they name. Those for any account are under the empty name.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Rates(pub BTreeMap<Text, Vec<Rate>>);

/// An empty name matches anything.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Rate {
    pub line: usize,
    pub tres: Text,
    pub partition: Text,
    pub qos: Text,
    pub from: Option<Time>,
    /// For an hour; for memory, of a GiB.
    pub price: Decimal,
}

impl Rates {
    pub fn rows(&self) -> impl Iterator<Item = &Rate> {
        self.0.values().flatten()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
