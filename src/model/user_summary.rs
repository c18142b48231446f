//! What `me` shows one user of one cluster, ready to be printed without the store.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Text;
use super::time::Time;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct UserSummary {
    pub user: Text,
    pub as_of: Time,
    /// Without the data's age, which depends on when it is read.
    pub heading: String,
    pub text: String,
    /// For a login message. Empty in the files of sfair 0.1.
    #[serde(default)]
    pub line: String,
    /// One for each association.
    pub rows: Vec<Map<String, Value>>,
    pub notes: Vec<String>,
}
