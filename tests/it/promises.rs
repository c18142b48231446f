//! What has been released keeps working: files that earlier versions wrote, and their commands, flags and columns.

mod upgrade;

use std::collections::BTreeSet;
use std::process::Command;

use crate::shares::assert_equals_snapshot;
use crate::support::{Recording, Sandbox, assert_near, project, psv, row};

/// A sandbox with what format version 1 wrote: a store of `monthly-22.05` in February, a config file and a plan.
fn version_1() -> Sandbox {
    let sandbox = Sandbox::new();
    copy_in(&sandbox, "1", "");
    sandbox
}

pub fn copy_in(sandbox: &Sandbox, released: &str, folder: &str) {
    let from = project(&format!("tests/data/released/{released}/."));
    assert!(Command::new("cp").arg("-a").arg(from).arg(sandbox.path(folder)).status().unwrap().success());
}

#[test]
fn a_journal_and_readings_without_checksums_open_whole() {
    let sandbox = version_1();
    copy_in(&sandbox, "1-beside", "store");
    sandbox.run("check").ok();
    sandbox.run("explain u01").ok().says(&["An association priority of 0.750000"]);
    assert_eq!(row(&sandbox.rows("shares"), &[("account", "p-fusion"), ("user", "u03")])["raw_usage"], 738_444.0);
    sandbox.run("audit --forget").ok().says(&["28 February 2026"]);
    sandbox.run("check").ok();
}

#[test]
fn a_store_config_file_and_plan_of_format_version_1_open_whole() {
    let (sandbox, recording) = (version_1(), Recording::named("monthly-22.05"));
    sandbox.run("check").ok();
    assert_equals_snapshot(&sandbox, &recording, &recording.snapshots[0]);
    let added = [&upgrade::ADDED[..], &upgrade::ADDED_IN_3, &["preempt", "preempt_mode"]].concat();
    let tables = |sandbox: &Sandbox| crate::pull::tables_without(sandbox, &added);
    assert_eq!(tables(&sandbox), tables(&recording.imported_at(&recording.snapshots[0])));
    assert_eq!(row(&sandbox.rows("budgets"), &[("account", "p-climate")])["budget_hours"], 3600.0);
    assert_eq!(row(&sandbox.rows("shares --formula gentle"), &[("account", "p-idle"), ("user", "")])["fairshare"], 1.0);
    assert!(
        !sandbox.run("nightly --no-pull").ok().stdout.contains("kills its running jobs"),
        "what was mailed is remembered"
    );
    // The plan is read in full before Slurm is asked.
    sandbox.run("apply march.plan --yes --force").refused(&["sacctmgr is not on PATH"]);
    recording.import_into(&sandbox, recording.last());
    assert_equals_snapshot(&sandbox, &recording, recording.last());
}

/// It holds `monthly-22.05`, with February closed and its last `sshare` adopted, and the cluster of `steps-22.05`.
#[test]
fn a_store_of_format_version_2_opens_whole() {
    let (sandbox, recording) = (Sandbox::new(), Recording::named("monthly-22.05"));
    copy_in(&sandbox, "2", "");
    assert!(sandbox.read("store/current/manifest.json").contains("\"format_version\": 2"));
    // A closed month prints as it was, whatever the rates have become.
    sandbox.write("rates.csv", "tres,rate\ncpu,5\n");
    let is_whole = || {
        sandbox.run("check").ok();
        for snapshot in &recording.snapshots {
            let rows = sandbox.rows(&format!("shares --cluster elbe --at {}", snapshot.time));
            let listing = psv(&std::fs::read_to_string(recording.file(snapshot, "sshare.psv")).unwrap());
            for slurms in listing {
                let ours = row(&rows, &[("account", &slurms["Account"]), ("user", &slurms["User"])]);
                assert_near(&ours["raw_usage"], slurms["RawUsage"].parse().unwrap(), 1.0);
            }
        }
        sandbox.run("statement --cluster elbe --month 2026-02").ok().says(&["closed on", "p-fusion owes 30.64 EUR"]);
        let busy = &sandbox.rows("efficiency --cluster kiln --job 1")[0];
        assert_near(&busy["used_cpu_seconds"], 18.0, 0.1);
        assert_near(&busy["peak_mem_mib"], 169_168_896.0 / 1_048_576.0, 0.0);
    };
    is_whole();
    let columns = upgrade::ADDED.join(", ");
    let stored = format!("select job_id, {columns} from jobs where cluster = 'elbe' order by job_id, submit");
    assert_eq!(sandbox.duckdb(&stored), recording.imported().duckdb(&stored));
    recording.import_into(&sandbox, recording.last());
    is_whole();
    sandbox.run("audit --cluster elbe --forget").ok().says(&["12 March 2026"]);
}

#[test]
fn plans_of_format_version_2_and_their_journal_open_whole() {
    let sandbox = Sandbox::new();
    for folder in ["2", "2-beside"] {
        copy_in(&sandbox, folder, "");
    }
    sandbox.run("check").ok();
    sandbox.run("explain u01 --cluster elbe").ok().says(&["An association priority of 0.750000"]);
    for plan in ["priority.plan", "limits.plan"] {
        sandbox.run(&format!("apply {plan} --yes --force")).refused(&["sacctmgr is not on PATH"]);
    }
}

/// It holds `monthly-22.05`, with February closed and a plan of limits applied.
#[test]
fn a_store_and_plan_of_format_version_3_open_whole() {
    let (sandbox, recording) = (Sandbox::new(), Recording::named("monthly-22.05"));
    copy_in(&sandbox, "3", "");
    sandbox.write("rates.csv", "tres,rate\ncpu,5\n");
    let is_whole = || {
        sandbox.run("check").ok();
        assert_equals_snapshot(&sandbox, &recording, recording.last());
        sandbox.run("statement --month 2026-02").ok().says(&["closed on", "p-fusion owes 30.64 EUR"]);
        assert_eq!(row(&sandbox.rows("budgets"), &[("account", "p-climate")])["stage"], "half gone");
        sandbox.run("apply limits.plan --yes --force").refused(&["sacctmgr is not on PATH"]);
    };
    is_whole();
    // The journal still knows which budgets were accepted.
    sandbox.write("budgets.csv", sandbox.read("budgets.csv").replace("36000", "3600"));
    sandbox.run("plan limits").ok().says(&["rested on 36,000"]);
    recording.import_into(&sandbox, recording.last());
    is_whole();
}

/// Each command with its help, parents first.
fn helps(sandbox: &Sandbox, command: &str) -> Vec<(String, String)> {
    let help = sandbox.run(&format!("{command} -h")).ok().stdout;
    let listed = match command {
        "" => help.split("Global options:").next().unwrap(),
        _ => help.split_once("Commands:\n").map_or("", |(_, rest)| rest.split("\n\n").next().unwrap()),
    };
    let names = listed
        .lines()
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|name| !["", "help"].contains(name));
    let below: Vec<_> = names.flat_map(|name| helps(sandbox, format!("{command} {name}").trim())).collect();
    [(command.to_owned(), help)].into_iter().chain(below).collect()
}

/// Rewrites a file of the project under `SFAIR_BLESS`, and otherwise checks it.
fn assert_current(path: &str, expected: &str) {
    if std::env::var_os("SFAIR_BLESS").is_some() {
        std::fs::write(project(path), expected).unwrap();
    }
    assert!(
        std::fs::read_to_string(project(path)).unwrap() == expected,
        "{path} is out of date: run `SFAIR_BLESS=1 tests/run promises`"
    );
}

#[test]
fn the_command_reference_is_the_programs_own_help() {
    let mut page = String::from(
        "# Commands\n\nWhat `sfair COMMAND -h` prints. The global options work before or after any command's name.\n",
    );
    for (command, help) in helps(&Sandbox::new(), "") {
        let is_shown = |paragraph: &&str| command.is_empty() || !paragraph.starts_with("Global options:");
        let lines: Vec<String> = help
            .split("\n\n")
            .filter(is_shown)
            .collect::<Vec<_>>()
            .join("\n\n")
            .lines()
            .map(|line| line.trim_end().into())
            .collect();
        page += &format!("\n## {}\n\n```text\n{}\n```\n", format!("sfair {command}").trim(), lines.join("\n"));
    }
    assert_current("docs/commands.md", &page);
}

#[test]
fn the_help_groups_the_commands_by_task_with_one_short_line_for_each() {
    let help = Sandbox::new().run("--help").ok().stdout;
    let groups: Vec<&str> = help.split("\n\nGlobal options:").next().unwrap().split("\n\n").skip(2).collect();
    assert_eq!(groups.iter().map(|group| group.lines().count() - 1).sum::<usize>(), 30, "{help}");
    assert!(
        groups.iter().all(|group| group.lines().count() <= 8 && group.lines().all(|line| line.len() <= 80)),
        "{help}"
    );
    assert!(help.contains("Answer a user:\n  explain     Say why a job waits"), "{help}");
}

#[test]
fn no_released_command_flag_or_column_is_gone() {
    let recording = Recording::named("budgets-26.05");
    let sandbox = recording.imported();
    let mut offered = BTreeSet::new();
    let flag = regex::Regex::new(r"(?m)^  (?:-\w, |    )(--[\w-]+)").unwrap();
    for (command, help) in helps(&sandbox, "") {
        let own = if command.is_empty() { &help } else { help.split("Global options:").next().unwrap() };
        offered.insert(format!("command: sfair {command}").trim().to_owned());
        offered.extend(
            flag.captures_iter(own).map(|found| format!("flag: {} {}", format!("sfair {command}").trim(), &found[1])),
        );
    }
    sandbox.write("sshare.psv", std::fs::read(recording.file(recording.last(), "sshare.psv")).unwrap());
    let questions = [
        "shares",
        "compare --formulas slurm,budget",
        "backtest --from 2026-11-01 --to 2026-11-02",
        "usage --by account --percent",
        "audit --sshare sshare.psv",
        "audit --policy",
        "reconcile",
        "budgets",
        "limits u09",
        "fits --user u09 --cpus 30 --time 90:00:00",
        "capacity --nodes 100 --guarantee a=10 --job-nodes 6",
        "guarantees --guarantee students=1",
        "queue --no-estimates",
        "simulate --repeats 0",
        "simulate --by job",
        "statement --month 2026-10",
        "efficiency",
        "check",
    ];
    for question in questions {
        let csv = sandbox.run(&format!("{question} --format csv")).stdout;
        offered.extend(csv.lines().next().unwrap().split(',').map(|column| format!("column: {question}: {column}")));
    }
    let stored = sandbox.duckdb("select column_name || ' ' || column_type as c from (describe jobs)");
    offered.extend(stored.iter().map(|column| format!("column: jobs: {}", column["c"].as_str().unwrap())));

    const RELEASED: &str = "tests/data/released/interface.txt";
    let released = std::fs::read_to_string(project(RELEASED)).unwrap();
    let gone: Vec<&str> = released.lines().filter(|line| !offered.contains(*line)).collect();
    assert!(gone.is_empty(), "these were released: {gone:#?}");
    assert_current(RELEASED, &offered.iter().map(|line| format!("{line}\n")).collect::<String>());
}
