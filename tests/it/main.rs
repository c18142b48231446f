//! All integration tests, in one binary: each further one would link polars again.

mod allocation;
mod apply;
mod audit;
mod budget_sheets;
mod budgets;
mod compare;
mod conf_values;
mod continuity;
mod crashes;
mod docs;
mod dump;
mod efficiency;
mod explain;
mod fits;
mod guarantees;
mod imports;
mod install;
mod layers;
mod limits;
mod limits_live;
mod login_line;
mod me;
mod nightly;
mod notebooks;
mod plan;
mod policy;
mod privacy;
mod promises;
mod pull;
mod query;
mod queue;
mod reconcile;
mod report;
mod shares;
mod simulate;
mod spark;
mod squeue;
mod stages_live;
mod statement;
mod steps;
mod store;
mod support;
mod usage;
mod waits;
mod what_if;

#[test]
fn every_test_file_is_part_of_this_binary() {
    for entry in std::fs::read_dir(support::project("tests/it")).unwrap() {
        let name = entry.unwrap().path().file_stem().unwrap().to_string_lossy().into_owned();
        assert!(
            ["main", "snapshots"].contains(&name.as_str()) || include_str!("main.rs").contains(&format!("mod {name};")),
            "{name} is left out"
        );
    }
}
