//! Predictions from `campus`, against what real Slurm did with the same submissions under each other policy.

use std::collections::BTreeMap;

use super::{mean, wait};
use crate::support::{Recording, Sandbox, gunzip, number, project, psv, row};

const CHANGES: [(&str, &str); 3] = [
    ("campus-size", "--set PriorityWeightFairshare=10000 --set PriorityWeightJobSize=500000"),
    ("campus-cap", "--set-limit qos/normal:MaxTRESPerUser=cpu=160"),
    ("campus-nodes", "--set 'NodeName=w[7-8] CPUs=32 RealMemory=128000' --set 'PartitionName=mpi Nodes=w[1-8]'"),
];

/// One group under one change. Waits are means, in seconds.
#[derive(Debug)]
struct Judged {
    jobs: f64,
    before: f64,
    after: f64,
    predicted: f64,
    range: [f64; 2],
    verdict: String,
}

impl Judged {
    fn change(&self) -> f64 {
        self.after - self.before
    }
}

/// For each recorded change of each seed, the groups by the `key` that sacct calls `field`. The repeats are as few as a
/// large cluster gets.
fn judged(key: &str, field: &str) -> Vec<Vec<Judged>> {
    let (campus, mut all) = (Recording::named("campus-22.05"), Vec::new());
    for seed in project("tests/data/campus-seeds").read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let (sandbox, dump) = (Sandbox::new(), seed.join("campus.sql.gz"));
        sandbox.run(&format!("import dump '{}' {}", dump.display(), campus.flags(campus.last()))).ok();
        for (scenario, change) in CHANGES {
            let Some(sacct) = Some(seed.join(format!("{scenario}.psv.gz"))).filter(|path| path.exists()) else {
                continue;
            };
            let mut waits = BTreeMap::<String, Vec<f64>>::new();
            for job in psv(&gunzip(&sacct)).iter().filter(|job| wait(job).is_some()) {
                waits.entry(job[field].clone()).or_default().extend(wait(job));
            }
            let rows = sandbox.rows(&format!("simulate --by {key} --repeats 3 {change}"));
            let judge = |(name, waits): (&String, &Vec<f64>)| {
                let own = row(&rows, &[(key, name)]);
                Judged {
                    jobs: waits.len() as f64,
                    before: number(&own["actual_wait_seconds"]),
                    after: mean(waits),
                    predicted: number(&own["wait_seconds"]),
                    range: ["difference_low_seconds", "difference_high_seconds"].map(|end| number(&own[end])),
                    verdict: own["verdict"].as_str().unwrap().into(),
                }
            };
            all.push(waits.iter().map(judge).collect());
        }
    }
    all
}

fn judge(key: &str, field: &str) {
    let changes = judged(key, field);
    let error = |guess: fn(&Judged) -> f64| {
        let sum =
            |groups: &[Judged], part: &dyn Fn(&Judged) -> f64| groups.iter().map(|it| it.jobs * part(it)).sum::<f64>();
        let each =
            changes.iter().map(|groups| sum(groups, &|it| (guess(it) - it.after).abs()) / sum(groups, &|it| it.after));
        mean(&each.collect::<Vec<_>>())
    };
    let (ours, unchanged) = (error(|it| it.predicted), error(|it| it.before));
    let groups: Vec<&Judged> = changes.iter().flatten().collect();
    let held = groups.iter().filter(|it| (it.range[0] - 1e-6..=it.range[1] + 1e-6).contains(&it.change())).count();
    let real_verdict = |it: &Judged| if it.change() > 0.0 { "longer" } else { "shorter" };
    let large: Vec<_> = groups.iter().filter(|it| it.change().abs() > (0.3 * it.before).max(1800.0)).collect();
    let decided = large.iter().filter(|it| it.verdict == real_verdict(it)).count();
    println!(
        "by {key}, {} changes: {ours:.3} off, and {unchanged:.3} assuming no change; {held} of {} ranges hold; {decided} of {} \
         large effects are decided",
        changes.len(),
        groups.len(),
        large.len()
    );
    assert!(changes.len() >= 8 && ours <= 0.15 && ours <= unchanged / 2.0);
    assert!(held * 100 >= groups.len() * 85 && decided * 4 >= large.len() * 3 && !large.is_empty(), "{large:#?}");
    for group in groups.iter().filter(|it| it.verdict != "no clear change") {
        assert_eq!(group.verdict, real_verdict(group), "{group:?}");
    }
}

#[test]
fn each_accounts_wait_is_predicted_and_its_range_holds_the_real_change() {
    judge("account", "Account");
}

#[test]
fn each_partitions_wait_is_predicted_and_its_range_holds_the_real_change() {
    judge("partition", "Partition");
}
