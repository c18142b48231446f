//! Slurm's releases, between which defaults and rules change.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

/// `Release(2205)` is Slurm 22.05.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Release(pub u16);

impl Release {
    /// From the `rpc_version` that slurmdbd keeps for a cluster. A release newer than sfair counts as the last it knows.
    pub fn of_protocol(version: i64) -> Option<Self> {
        const PROTOCOL_OF_FIRST: i64 = 36;
        const RELEASES: [u16; 10] = [2011, 2108, 2205, 2302, 2311, 2405, 2411, 2505, 2511, 2605];
        let index = usize::try_from((version >> 8) - PROTOCOL_OF_FIRST).ok()?;
        RELEASES.get(index).or(RELEASES.last()).copied().map(Self)
    }

    /// Reads `22.05.8`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.split(['.', '-']).map(|part| part.parse::<u8>().ok().map(u16::from));
        Some(Self(numbers.next()?? * 100 + numbers.next()??))
    }
}

impl Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:02}", self.0 / 100, self.0 % 100)
    }
}
