//! For each of our parsers: no bytes make it panic, and what is written reads back.

use std::collections::BTreeMap;
use std::io::Cursor;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::input::Input;
use super::outlet::{ClusterChoice, Outlet};
use super::pbs::resource_group::ResourceGroup;
use super::slurmdb::dump::Dump;
use super::{kind, pbs, sacct, sacctmgr, slurm_conf, slurmdb, swf};
use crate::model::association::{AssocKey, Shares};
use crate::model::delivery::SourceBatch;
use crate::model::error::{Error, Result};
use crate::model::run::Run;
use crate::model::time::Time;

const ZONE: chrono_tz::Tz = chrono_tz::Europe::Berlin;

type Reader = fn(Input, &mut Outlet) -> Result<()>;

fn input(bytes: impl Into<Vec<u8>>) -> Input {
    Input::new("file", Cursor::new(bytes.into())).unwrap()
}

fn batches(bytes: impl Into<Vec<u8>>, read: Reader, skip: bool) -> Result<Vec<SourceBatch>> {
    let (clusters, mut batches) = (ClusterChoice { default: "c".into(), only_default: false }, Vec::new());
    let mut bad_row = |error: Error| if skip { Ok(()) } else { Err(error) };
    let mut sink = |_: &str, batch| {
        batches.push(batch);
        Ok(())
    };
    let mut outlet = Outlet::new(&clusters, &mut bad_row, &mut sink);
    read(input(bytes), &mut outlet)?;
    outlet.finish()?;
    Ok(batches)
}

fn runs(text: String, read: Reader) -> Vec<Run> {
    let runs = |batch| if let SourceBatch::Runs(runs) = batch { runs } else { Vec::new() };
    batches(text, read, false).unwrap().into_iter().flat_map(runs).collect()
}

fn read_sacct(input: Input, outlet: &mut Outlet) -> Result<()> {
    let columns = sacct::columns(&["JobID", "Start", "End", "NCPUS", "JobName"].map(String::from))?;
    sacct::read(
        input,
        &sacct::Options { columns: &columns, delimiter: None, zones: &|_| Ok(ZONE), with_steps: true },
        outlet,
    )
}

fn read_sacctmgr(input: Input, outlet: &mut Outlet) -> Result<()> {
    sacctmgr::read(vec![input], &BTreeMap::new(), outlet)
}

fn read_pbs(input: Input, outlet: &mut Outlet) -> Result<()> {
    let mut logs = pbs::Logs::new(ZONE, Vec::new());
    logs.read(input, outlet)?;
    logs.finish(outlet)
}

fn read_dump(input: Input, outlet: &mut Outlet) -> Result<()> {
    let scratch = &std::env::temp_dir();
    let mut dump = Dump::read(input, scratch, true)?;
    let request = slurmdb::PullOptions {
        cluster: None,
        resume: &BTreeMap::new(),
        taken_at: None,
        now: Time::DAWN,
        with_steps: true,
        scratch,
    };
    slurmdb::read(&mut dump, &request, &mut |cluster, batch| match batch {
        SourceBatch::Runs(runs) => runs.into_iter().try_for_each(|run| outlet.run(cluster, run)),
        _ => Ok(()),
    })
}

fn recorded(path: &str) -> String {
    let path = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(path);
    Input::open(&path).unwrap().into_text().unwrap()
}

/// The recorded dump without the rows of its long tables of rollups.
fn short_dump() -> String {
    let dump = recorded("recordings/monthly-22.05/1-february/slurm_acct_db.sql.gz");
    let statements = dump.split_inclusive(";\n");
    statements.filter(|statement| !(statement.starts_with("INSERT") && statement.contains("_usage_"))).collect()
}

fn samples() -> Vec<(String, Reader)> {
    let final_files = "recordings/budgets-26.05/2-final";
    let jobs: String = recorded(&format!("{final_files}/sacct.psv")).split_inclusive('\n').take(5).collect();
    let json = r#"{"jobs": [{"job_id": 1, "steps": [{}], "array": {"job_id": 1, "task": "0x2E"}, "time": {"start": 5,
        "end": {"set": true, "number": 9}, "limit": 3}, "tres": {"allocated": [{"type": "cpu", "count": 4}]}}]}"#;
    vec![
        (jobs.replace('|', ","), read_sacct),
        (jobs, read_sacct),
        (recorded("cases/autumn-repeated-hour.psv"), read_sacct),
        (recorded("cases/newline-in-name.psv"), read_sacct),
        (recorded("cases/reqmem-per-cpu-per-node.psv").replace("AllocTRES", "ReqTRES"), read_sacct),
        ("1_[2-3]|1772409600|1772409700|2|a\n".into(), read_sacct),
        (json.into(), read_sacct),
        (recorded(&format!("{final_files}/sacctmgr-dump.cfg")), read_sacctmgr),
        (recorded(&format!("{final_files}/sacctmgr-assoc.psv")), read_sacctmgr),
        (recorded(&format!("{final_files}/sacctmgr-qos.psv")), read_sacctmgr),
        (recorded("cases/rerun.pbs.log"), read_pbs),
        (recorded("cases/quoted-values.pbs.log"), read_pbs),
        ("; UnixStartTime: 9\n1 0 6 36 4 -1 -1 4 72 20 2 1 1 -1 1 -1 -1 -1\n".repeat(3), swf::read),
        ("A 1 root 5\nb 2 A 1\n".into(), |input, _| ResourceGroup::read(input, &mut Vec::new()).map(drop)),
        ("fairshare_usage_res: \"a*b\" all\nhalf_life: 1:00\n".into(), |input, _| {
            pbs::sched_config::read(input).map(drop)
        }),
        (recorded("recordings/budgets-26.05/slurm.conf"), |input, _| {
            slurm_conf::parse("c", &input.into_text()?).map(drop)
        }),
        (short_dump(), read_dump),
    ]
}

/// What lies at the edges of the formats.
const SPLICES: [&str; 24] = [
    "",
    "|",
    ",",
    "\n",
    "\r",
    "\"",
    "'",
    ":",
    ";",
    "=",
    "-",
    "[",
    "]",
    "{",
    "}",
    "(",
    ")",
    "\\",
    " ",
    "é",
    "\0",
    "0",
    "999999999999999999",
    "18446744073709551615",
];

fn clock(seconds: i64) -> String {
    format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

proptest! {
    #![proptest_config(Config { cases: 64, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_damage_makes_a_parser_panic(seed: u64, noise in proptest::collection::vec(any::<u8>(), 0..200)) {
        static SAMPLES: std::sync::LazyLock<Vec<(String, Reader)>> = std::sync::LazyLock::new(samples);
        let mut random = fastrand::Rng::with_seed(seed);
        kind::FileKind::of(&String::from_utf8_lossy(&noise));
        for (sample, read) in SAMPLES.iter() {
            let _ = batches(noise.clone(), *read, true);
            for _ in 0..(20_000 / sample.len()).clamp(1, 12) {
                let mut bytes = sample.clone().into_bytes();
                for _ in 0..random.usize(1..6) {
                    let from = random.usize(..=bytes.len());
                    let to = (from + random.usize(..3)).min(bytes.len());
                    let splice = SPLICES.get(random.usize(..26)).map_or(&noise[..], |splice| splice.as_bytes());
                    bytes.splice(from..to, splice.iter().copied());
                }
                let _ = batches(bytes, *read, true);
            }
        }
    }

    #[test]
    fn sacct_text_and_json_read_back(
        jobs in proptest::collection::vec(("[a-zé]([a-z |,;\n]{0,12}[a-z])?", 1_i64..100_000, 0_i64..40_000_000, 0_i64..900_000), 1..5),
        delimiter in "[|,;\t]|~~",
        is_closed: bool,
    ) {
        let line = |fields: &[String]| fields.join(&delimiter) + if is_closed { &delimiter } else { "" } + "\n";
        let local = |time: i64| Time(time).local(ZONE).format("%FT%T").to_string();
        let mut text = line(&["JobID", "JobName", "Start", "End", "Elapsed", "AllocTRES"].map(String::from));
        let (mut listed, mut expected) = (Vec::new(), Vec::new());
        for (id, (name, cpus, start, length)) in (1..).zip(jobs) {
            let (start, end) = (1_770_000_000 + start, 1_770_000_000 + start + length);
            text += &line(&[format!("{id}"), name.clone(), local(start), local(end), clock(length), format!("cpu={cpus},mem=2G")]);
            listed.push(serde_json::json!({"job_id": id, "name": name, "time": {"start": start, "end": end},
                "tres": {"allocated": [{"type": "cpu", "count": cpus}]}}));
            expected.push((id, name, Some(cpus), Some(Time(start)), Some(Time(end))));
        }
        for written in [text, format!("{:#}", serde_json::json!({"jobs": listed}))] {
            let read = runs(written, read_sacct).into_iter();
            let read: Vec<_> = read.map(|run| (run.job_id, run.job_name.to_string(), run.cpus, run.start, run.end)).collect();
            prop_assert_eq!(&read, &expected);
        }
    }

    #[test]
    fn pbs_and_swf_read_back(account in "[a-z][a-z ;='é]{0,20}", chunks in proptest::collection::vec(1_i64..200, 1..5), length in 1_i64..900_000) {
        let (cpus, start) = (chunks.iter().sum::<i64>(), 1_770_000_000);
        let vnodes: Vec<String> = chunks.iter().map(|cpus| format!("(n[0]:ncpus={cpus})")).collect();
        let log = format!(
            "02/02/2026 03:40:00;E;7.s;user=u account=\"{account}\" jobname=x end=1 user=v start={start} exec_vnode={} end={} \
             resources_used.cput={}", vnodes.join("+"), start + length, clock(length)
        );
        let logged = runs(log, read_pbs).remove(0);
        prop_assert_eq!([&logged.account, &logged.user, &logged.tres_used], [&account, "u", &format!("cput={length}")]);
        let trace = format!("; UnixStartTime: {}\n7 3 2 {length} {cpus}{}", start - 5, " -1".repeat(13));
        for run in [logged, runs(trace, swf::read).remove(0)] {
            prop_assert_eq!((run.job_id, run.cpus, run.start, run.end), (7, Some(cpus), Some(Time(start)), Some(Time(start + length))));
        }
    }

    #[test]
    fn trees_read_back(name in "x[a-z0-9_.-]{0,12}", about in "[a-z :#|,]{0,20}", shares in 0_u32..2_000_000_000) {
        let dump = format!("Cluster - 'c'\nParent - 'root'\nAccount - '{name}':Description='{about}':Fairshare={shares}\n");
        let group = ResourceGroup::read(input(format!("{name} 1 root {shares}\nu 2 {name} 1\n")), &mut Vec::new()).unwrap();
        let mut trees = vec![group.associations(&Default::default(), [].iter(), [].iter()).0];
        for text in [dump, format!("Account|User|Share\n{name}||{shares}\n")] {
            let SourceBatch::Facts(facts) = batches(text, read_sacctmgr, false).unwrap().remove(0) else { panic!("no tree") };
            trees.push(facts.associations.unwrap().into_iter().map(|row| row.value).collect());
        }
        for tree in trees {
            let found = tree.iter().find(|row| row.key() == AssocKey::of_account(&name));
            prop_assert_eq!(found.map(|row| row.shares), Some(Shares::Count(shares)));
        }
    }

    #[test]
    fn settings_read_back(minutes in 1_i64..100_000, factor in 0.001_f64..0.999, blank in "[ \t]{0,2}") {
        let length = clock(minutes * 60);
        let text = format!("PriorityDecayHalfLife={blank}{length}{blank}\nPartitionName=p TRESBillingWeights=\"CPU={factor}\" # a");
        let conf = slurm_conf::parse("slurm.conf", &text).unwrap();
        let weight = conf.partitions.unwrap()["p"].billing_weights.0["cpu"];
        prop_assert_eq!((conf.general.unwrap().half_life, weight), (minutes * 60, factor));
        let text = format!("fairshare_decay_time:{blank}{length}\nfairshare_decay_factor:{blank}{factor} ALL\n");
        let settings = pbs::sched_config::read(input(text)).unwrap();
        prop_assert_eq!((settings.decay_time, settings.decay_factor), (minutes * 60, factor));
    }

    #[test]
    fn a_name_in_a_dump_reads_back(name in "[a-zé'\"\\\\(),;\n`]{1,20}") {
        static DUMP: std::sync::LazyLock<String> = std::sync::LazyLock::new(short_dump);
        let escaped = name.replace('\\', "\\\\").replace('\'', "\\'").replace('\n', "\\n");
        let read = runs(DUMP.replace("'relax'", &format!("'{escaped}'")), read_dump);
        prop_assert!(read.iter().any(|run| run.job_name == name));
    }
}
