//! A number of nodes that a group can always have.

use super::Text;
use super::error::{Error, Result};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Guarantee {
    pub account: Text,
    pub nodes: u32,
}

impl Guarantee {
    pub fn new(account: &str, nodes: u32) -> Result<Self> {
        match account.trim() {
            "" => Err(Error::new("a guarantee has no name")),
            account if nodes == 0 => Err(Error::new(format!("{account} is guaranteed no node")).hint("leave it out")),
            account => Ok(Self { account: account.into(), nodes }),
        }
    }

    /// Reads `physics=10`.
    pub fn parse(text: &str) -> Result<Self> {
        let parts = text.rsplit_once('=').and_then(|(account, nodes)| Some((account, nodes.trim().parse().ok()?)));
        let (account, nodes) = parts.ok_or_else(|| {
            Error::new(format!("'{text}' is not a guarantee"))
                .hint("write a name and a whole number of nodes: physics=10")
        })?;
        Self::new(account, nodes)
    }
}
