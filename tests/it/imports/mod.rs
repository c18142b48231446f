//! The imports of text: sacct, sacctmgr, PBS and SWF.

mod bad_input;
mod openpbs;
mod pbs;
mod sacct;
mod sacctmgr;
mod swf;

use std::collections::BTreeMap;
use std::path::Path;

use crate::support::{Sandbox, number, project, public};

/// Runs, CPU-seconds and GPU-seconds.
#[track_caller]
fn totals(sandbox: &Sandbox, window: &str) -> [f64; 3] {
    let rows = sandbox.rows(&format!("usage --by cluster {window}"));
    ["runs", "cpu_seconds", "gpu_seconds"].map(|column| rows.iter().map(|row| number(&row[column])).sum())
}

fn expectations(path: &Path) -> Vec<BTreeMap<String, String>> {
    csv::Reader::from_path(path).unwrap().deserialize().map(Result::unwrap).collect()
}

/// Some columns of every stored run, joined by blanks.
#[track_caller]
fn stored(sandbox: &Sandbox, columns: &str) -> Vec<String> {
    let texts: Vec<String> = columns.split(", ").map(|column| format!("coalesce(({column})::text, '-')")).collect();
    let sql = format!("select concat_ws(' ', {}) as run from jobs order by job_id, job_label, start", texts.join(", "));
    sandbox.duckdb(&sql).iter().map(|row| row["run"].as_str().unwrap().to_owned()).collect()
}

/// The pages of a report, as one text.
fn report_pages(sandbox: &Sandbox) -> String {
    let files = ["report", "report/accounts"].into_iter().flat_map(|folder| sandbox.path(folder).read_dir().unwrap());
    let pages = files.map(|entry| entry.unwrap().path()).filter(|path| path.is_file());
    pages.map(|path| std::fs::read_to_string(path).unwrap()).collect()
}

#[test]
fn every_case_gives_its_totals_however_often_it_is_imported() {
    for case in expectations(&project("tests/data/cases/expected.csv")) {
        let (sandbox, file) = (Sandbox::new(), project("tests/data/cases").join(&case["file"]));
        let import =
            format!("import {} '{}' --timezone {} --as-of 2027-01-01", case["kind"], file.display(), case["timezone"]);
        sandbox.run(&import).ok();
        assert_eq!(sandbox.rows(&import)[0]["runs_added"], 0, "{}", case["file"]);
        let expected = ["runs", "cpu_seconds", "gpu_seconds"].map(|column| case[column].parse::<f64>().unwrap());
        assert_eq!(totals(&sandbox, &format!("--from {} --to {}", case["from"], case["to"])), expected, "{case:?}");
    }
}

#[test]
fn other_sites_files_give_their_totals() {
    let Some(list) = public("expected.csv") else { return };
    for case in expectations(&list).iter().filter(|case| !case["runs"].is_empty()) {
        let (sandbox, kind) = (Sandbox::new(), case["kind"].trim_end_matches("-json"));
        let fields = case["notes"].split_once("Fields: ").map(|(_, fields)| format!("--fields {fields}"));
        let (file, zone) = (list.with_file_name(&case["file"]), case["timezone"].replace("epoch", "UTC"));
        sandbox
            .run(&format!("import {kind} '{}' --timezone {zone} {}", file.display(), fields.unwrap_or_default()))
            .ok();
        let expected = ["runs", "cpu_seconds"].map(|column| case[column].parse::<f64>().unwrap());
        assert_eq!(totals(&sandbox, "")[..2], expected, "{}", case["file"]);
        sandbox.run("check").ok();
    }
}

#[test]
fn other_sites_settings_are_read() {
    let Some(folder) = public("conf") else { return };
    let settings = |file: &str| {
        let sandbox = Sandbox::new();
        let (qos, conf) = (folder.join("huji-sacctmgr-qos.txt"), folder.join(file));
        sandbox.run(&format!("import sacctmgr '{}' --slurm-conf '{}'", qos.display(), conf.display())).ok();
        let rows = sandbox.duckdb("select name, flags, usage_factor from 'store/current/qos/*.parquet' order by name");
        assert_eq!(rows.len(), 3);
        assert_eq!(
            rows[2],
            serde_json::json!({"name": "rebug-accounta", "flags": "DenyOnLimit,NoDecay", "usage_factor": 1.0})
        );
        let manifest: serde_json::Value = serde_json::from_str(&sandbox.read("store/current/manifest.json")).unwrap();
        let settings = &manifest["clusters"].as_object().unwrap().values().next().unwrap()["settings"][0]["value"];
        let numbers = ["/half_life", "/calc_period", "/dampening", "/priority_weights/fairshare"];
        (numbers.map(|path| number(settings.pointer(path).unwrap())), settings["partitions"].as_object().unwrap().len())
    };
    assert_eq!(settings("nstda-tara-slurm.conf"), ([604_800.0, 300.0, 1.0, 10_000.0], 5));
    assert_eq!(settings("huji-scontrol-show-config.txt"), ([604_800.0, 300.0, 5.0, 1e6], 0));
}
