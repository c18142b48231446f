//! Each formula on a tree that is small enough to work out by hand.

use super::Formula;
use super::snapshot::Snapshot;
use crate::model::budget::Spending;
use crate::model::cluster::Cluster;
use crate::model::records::Event;
use crate::model::time::{DAY, Period, Time};
use crate::model::tiny::{cluster, find};
use crate::model::tres::Tres;
use crate::model::units::Hours;

/// At noon of the first day.
fn snapshot<'a>(cluster: &'a Cluster, usage: &[(&str, f64)]) -> Snapshot<'a> {
    let (at, tree) = (Time(DAY / 2), cluster.roster.tree_at(Time(DAY / 2)));
    let mut own = vec![0.0; tree.size()];
    usage.iter().for_each(|&(name, usage)| own[find(cluster, name)] = usage);
    let (raw_usage, spending) = (tree.totals(&own), vec![None; tree.size()]);
    let settings = cluster.settings.at(at);
    Snapshot { cluster, at, tree: tree.into(), settings, settled_usage: raw_usage.clone(), raw_usage, spending }
}

#[track_caller]
fn assert_factors(formula: &str, snapshot: &Snapshot, expected: &[(&str, f64)]) {
    let results = Formula::built_in(formula).unwrap().results(snapshot).unwrap();
    for &(name, expected) in expected {
        let factor = results[find(snapshot.cluster, name)].fairshare.unwrap();
        assert!((factor - expected).abs() < 1e-12, "{name} has {factor}, not {expected}");
    }
}

const TWO_ACCOUNTS: &str = "a=3 b=1 ann@a=1 bob@a=1 cy@b=1 di@b=1";

#[test]
fn fair_tree_puts_all_users_of_the_less_served_account_first() {
    // a has 3/4 of the shares and 3/5 of the usage, so even ann, who used the most, goes before di, who used nothing.
    let cluster = cluster(TWO_ACCOUNTS);
    let snapshot = snapshot(&cluster, &[("ann@a", 50.0), ("bob@a", 10.0), ("cy@b", 40.0)]);
    assert_factors("fair-tree", &snapshot, &[("bob@a", 1.0), ("ann@a", 0.75), ("di@b", 0.5), ("cy@b", 0.25)]);
}

#[test]
fn fair_tree_gives_equals_one_rank_and_puts_a_user_without_shares_last() {
    let cluster = cluster("a=1 ann@a=1 bob@a=2 cy@a=1 di@a=0");
    let snapshot = snapshot(&cluster, &[("ann@a", 10.0), ("bob@a", 20.0), ("cy@a", 30.0)]);
    assert_factors("fair-tree", &snapshot, &[("ann@a", 1.0), ("bob@a", 1.0), ("cy@a", 0.5), ("di@a", 0.25)]);
}

#[test]
fn fair_tree_looks_through_an_account_on_parent() {
    let cluster = cluster("a=1 b/a=parent ann@b=1 bob@a=1 cy@b=1");
    let snapshot = snapshot(&cluster, &[("ann@b", 1.0), ("bob@a", 2.0), ("cy@b", 3.0)]);
    assert_factors("fair-tree", &snapshot, &[("ann@b", 1.0), ("bob@a", 2.0 / 3.0), ("cy@b", 1.0 / 3.0)]);
}

#[test]
fn classic_halves_for_each_multiple_of_the_share() {
    // di used nothing, but counts with half of b's 1/2, on a share of 1/8.
    let mut cluster = cluster(TWO_ACCOUNTS);
    let usage = [("ann@a", 25.0), ("bob@a", 25.0), ("cy@b", 50.0)];
    let expected = [("a", (-2.0_f64 / 3.0).exp2()), ("b", 0.25), ("ann@a", 0.5), ("cy@b", 0.0625), ("di@b", 0.25)];
    assert_factors("classic", &snapshot(&cluster, &usage), &expected);
    cluster.settings.values_mut().for_each(|settings| settings.dampening = 2.0);
    assert_factors("classic", &snapshot(&cluster, &usage), &[("b", 0.5), ("cy@b", 0.25)]);
}

#[test]
fn classic_gives_0_without_shares_and_the_accounts_factor_on_parent() {
    let cluster = cluster("a=1 b=0 ann@a=parent");
    assert_factors("classic", &snapshot(&cluster, &[("ann@a", 7.0)]), &[("a", 0.5), ("ann@a", 0.5), ("b", 0.0)]);
}

#[test]
fn depth_oblivious_multiplies_the_ratios_and_damps_one_that_pulls_against_its_parent() {
    // b has used twice its share. Within b, cy has used 1.5 times hers and di half of hers.
    let cluster = cluster(TWO_ACCOUNTS);
    let snapshot = snapshot(&cluster, &[("ann@a", 40.0), ("cy@b", 30.0), ("di@b", 10.0)]);
    let damped = 0.5_f64.powf(1.0 / (1.0 + (5.0 * 2.0_f64.ln()).powi(2)));
    assert_factors("depth-oblivious", &snapshot, &[("cy@b", 0.125), ("di@b", (-2.0 * damped).exp2())]);
}

#[test]
fn capacity_takes_the_whole_period_and_capacity_to_date_what_has_passed() {
    // 4 CPUs deliver 4 CPU-days in the period. b has used its quarter of that by noon.
    let mut cluster = cluster(TWO_ACCOUNTS);
    cluster.sizes.push(Event { tres: Tres::from_stored("cpu=4"), ..Event::default() });
    cluster.settings.values_mut().for_each(|settings| settings.reset_period = Some(Period::Day));
    let snapshot = snapshot(&cluster, &[("cy@b", DAY as f64)]);
    assert_factors("capacity", &snapshot, &[("a", 1.0), ("b", 0.5)]);
    assert_factors("capacity-to-date", &snapshot, &[("a", 1.0), ("b", 0.25)]);
}

#[test]
fn a_budget_formula_reads_only_the_nearest_budget() {
    let cluster = cluster("a=1 b=1 c=1 d=1 ann@a=1");
    let mut snapshot = snapshot(&cluster, &[("ann@a", 1e9)]);
    for (name, budget, used) in [("a", 100.0, 50.0), ("b", 100.0, 300.0), ("c", 0.0, 0.0)] {
        snapshot.spending[find(&cluster, name)] =
            Some(Spending { budget_hours: Hours(budget), used_hours: Hours(used), ..Spending::default() });
    }
    assert_factors("budget", &snapshot, &[("ann@a", 0.75), ("b", 0.0), ("c", 0.0)]);
    assert_factors("budget-exp", &snapshot, &[("ann@a", 0.5_f64.sqrt()), ("b", 0.125), ("c", 0.0)]);
    assert_eq!(Formula::BUDGET.results(&snapshot).unwrap()[find(&cluster, "d")].fairshare, None);
}

#[test]
fn pbs_starts_every_leaf_at_1_and_gives_a_group_1_more_than_its_leaves() {
    // The root has 100 in all, and b has 1 of it.
    let cluster = cluster("a=1 b=1 ann@a=1");
    let expected = [("a", (-2.0_f64).exp2()), ("b", (-0.02_f64).exp2())];
    assert_factors("pbs", &snapshot(&cluster, &[("ann@a", 99.0)]), &expected);
}

#[test]
fn every_formula_has_a_name_and_a_description_of_its_own() {
    let all: Vec<Formula> = Formula::all().collect();
    for (index, formula) in all.iter().enumerate() {
        assert!(formula.description().ends_with('.'), "{}", formula.name());
        assert!(all[..index].iter().all(|other| other != formula && other.description() != formula.description()));
    }
}
