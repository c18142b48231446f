//! Clusters and runs for unit tests, small enough to check by hand.

use chrono_tz::Tz;

use super::association::{AssocKey, Association, Shares};
use super::cluster::Cluster;
use super::history::{Dated, History};
use super::run::{Allocation, Run};
use super::settings::Settings;
use super::time::Time;
use super::tree::{AssocIndex, Roster};
use super::tres::Tres;

/// A cluster in UTC that has no decay and enforces limits. Its data ends at the time 1,000,000.
///
/// `tree` is a list such as `a=1 b/a=parent ann@b=2`: the account `a` with 1 share, `b` below it, and a user in `b`.
pub fn cluster(tree: &str) -> Cluster {
    let settings = Settings { half_life: 0, assumed: false, enforce: ["limits".into()].into(), ..Settings::default() };
    let roster = Roster::new(associations(tree).into_iter().map(|row| Dated::first_seen(Time::DAWN, row)).collect());
    Cluster {
        name: "tiny".into(),
        zone: Tz::UTC,
        as_of: Time(1_000_000),
        first_job: Time::DAWN,
        holes: Vec::new(),
        roster,
        has_flat_tree: false,
        qos: Default::default(),
        settings: History::constant(settings),
        sizes: Vec::new(),
        usage_resets: Vec::new(),
        outages: Vec::new(),
        stages: Default::default(),
        units: Vec::new(),
        readings: Vec::new(),
        journal: Default::default(),
        unexported: None,
        is_behind_export: false,
    }
}

pub fn associations(tree: &str) -> Vec<Association> {
    let association = |entry: &str| {
        let (name, shares) = entry.split_once('=').unwrap();
        let shares = shares.parse().map_or(Shares::Parent, Shares::Count);
        match name.split_once('/') {
            Some((name, parent)) => Association { shares, parent: parent.into(), ..Association::plain(key(name)) },
            None => Association { shares, ..Association::plain(key(name)) },
        }
    };
    tree.split_whitespace().map(association).collect()
}

fn key(name: &str) -> AssocKey {
    name.split_once('@').map_or(AssocKey::of_account(name), |(user, account)| AssocKey::new(account, user, ""))
}

/// `name` is an account, or `USER@ACCOUNT`.
pub fn find(cluster: &Cluster, name: &str) -> AssocIndex {
    cluster.roster.find(&key(name)).unwrap()
}

/// A run of `USER@ACCOUNT` that started as it was submitted.
pub fn run(owner: &str, cpus: i64, start: i64, end: Option<i64>) -> Run {
    let (AssocKey { account, user, .. }, start) = (key(owner), Some(Time(start)));
    let mut run = Run { account, user, submit: start, eligible: start, start, end: end.map(Time), ..Run::default() };
    run.allocate(&Allocation::new(&Tres::from_stored(&format!("cpu={cpus}"))));
    run
}
