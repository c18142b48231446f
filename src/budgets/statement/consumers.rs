//! Who used an account's hours, and in which jobs.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use super::document::Consumer;
use crate::engine::itemised::Items;
use crate::model::Text;
use crate::model::tree::{AssocIndex, Tree};

const MOST_JOBS: usize = 10;

/// For each account, its users and its heaviest jobs, with those of the accounts below.
pub fn by_account(items: &Items, tree: &Tree) -> Vec<(Vec<Consumer>, Vec<Consumer>)> {
    let mut own: Vec<Vec<_>> = vec![Vec::new(); tree.size()];
    for (&(account, id), job) in &items.jobs {
        own[account].push((id, job));
    }
    let (mut users, mut jobs) = (vec![BTreeMap::new(); tree.size()], vec![Vec::new(); tree.size()]);
    for (account, mut own) in AssocIndex::all(tree.size()).zip(own) {
        // In this order, sums of floats repeat exactly.
        own.sort_unstable_by(|a, b| heavier(&a.1.seconds, &b.1.seconds).then(a.0.cmp(&b.0)));
        let mut sums = BTreeMap::new();
        own.iter().for_each(|(_, job)| add(&mut sums, &job.user, &job.seconds));
        for up in tree.path_up(account) {
            sums.iter().for_each(|(user, seconds)| add(&mut users[up], user, seconds));
            jobs[up].extend(own.iter().take(MOST_JOBS).map(|&(id, job)| Consumer {
                user: job.user.clone(),
                job: Some((id, job.is_array)),
                seconds: job.seconds,
            }));
        }
    }
    let finish = |(users, mut jobs): (BTreeMap<&Text, [f64; 4]>, Vec<Consumer>)| {
        let user = |(user, seconds): (&Text, _)| Consumer { user: user.clone(), job: None, seconds };
        let mut users: Vec<Consumer> = users.into_iter().map(user).collect();
        users.sort_by(|a, b| heavier(&a.seconds, &b.seconds));
        jobs.sort_by(|a, b| heavier(&a.seconds, &b.seconds));
        jobs.truncate(MOST_JOBS);
        (users, jobs)
    };
    users.into_iter().zip(jobs).map(finish).collect()
}

fn add<'a>(sums: &mut BTreeMap<&'a Text, [f64; 4]>, user: &'a Text, seconds: &[f64; 4]) {
    sums.entry(user).or_default().iter_mut().zip(seconds).for_each(|(sum, seconds)| *sum += seconds);
}

/// By the billing that was charged, which weighs CPUs, memory and GPUs as the site does; then by the CPUs held.
fn heavier(a: &[f64; 4], b: &[f64; 4]) -> Ordering {
    b[3].total_cmp(&a[3]).then(b[0].total_cmp(&a[0]))
}
