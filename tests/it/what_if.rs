//! What-ifs, `backtest` and a site's own formulas.

use serde_json::Value;

use crate::explain::{FACTOR, RATE, decayed};
use crate::support::{Recording, Sandbox, assert_near, number, psv, row};

fn root_usage(sandbox: &Sandbox, flags: &str) -> Value {
    sandbox.rows(&format!("shares {flags}"))[0]["raw_usage"].clone()
}

#[test]
fn what_ifs_give_the_usage_that_duckdb_calculates() {
    let sandbox = Recording::named("fairtree-26.05").imported();
    let stored = sandbox.store_content();
    let repriced = format!("if(partition = 'gpu', cpus + gpus * 8, {RATE})");
    let cases = [
        ("--half-life 14-0", RATE, 14.0, "true"),
        ("--weights gpu:CPU=1,GRES/gpu=8", &repriced, 7.0, "true"),
        ("--without-job 192 --without-job 31", RATE, 7.0, "array_job_id is distinct from 192 and job_id != 31"),
        ("--without-job 192_3,117 --half-life 3-0", RATE, 3.0, "job_label not in ('192_3', '117')"),
    ];
    for (flags, rate, days, kept) in cases {
        let left = decayed(days * 86_400.0);
        let sql = format!("select sum({rate} * {FACTOR} * {left}) total from jobs where start is not null and {kept}");
        let expected = number(&sandbox.duckdb(&sql)[0]["total"]);
        assert_near(&root_usage(&sandbox, flags), expected, 1e-3 * expected);
    }
    assert_eq!(sandbox.store_content(), stored);
}

#[test]
fn every_command_takes_the_what_ifs() {
    let sandbox = Recording::named("monthly-26.05").imported();
    // From sshare: p-climate has 6,940,800 of 24,855,815. Job 78 is 1,800 hours of that, and 36 of 1,153 shares become 72.
    let expected = (-(6_940_800.0 - 6_480_000.0) / (24_855_815.0 - 6_480_000.0) / (72.0 / 1189.0_f64)).exp2();
    let flags = "--set-shares p-climate=72 --without-job 78";
    let u01 = |command: &str| row(&sandbox.rows(&format!("{command} {flags}")), &[("user", "u01")]).clone();
    let factors = [
        u01("shares")["fairshare"].clone(),
        u01("compare --formulas slurm")["slurm"].clone(),
        u01("backtest --formulas slurm --from 2026-03-12T12:00 --to 2026-03-13")["fairshare"].clone(),
        sandbox.run(&format!("explain u01 {flags} --format json")).ok().json()["fairshare"].clone(),
    ];
    factors.iter().for_each(|factor| assert_near(factor, expected, 1e-3));
    assert_near(&u01("compare")["budget"], 1.0 - 128.0 / 3600.0 / 2.0, 1e-4);
    sandbox.run(&format!("explain u01 {flags}")).ok().says(&[
        "What if: shares p-climate=72; no job 78",
        "As things are",
        "0.002031",
    ]);
}

#[test]
fn a_bad_what_if_names_its_flag() {
    let sandbox = Recording::named("monthly-26.05").imported();
    let cases: [(&str, &[&str]); 10] = [
        ("--half-life 2weeks", &["--half-life", "not a duration"]),
        ("--set-shares p-climat=3", &["--set-shares", "names are p-climate"]),
        ("--set-shares p-climate=-1", &["whole number"]),
        ("--weights CPU=1,GRES/gpu:a100=2", &["names no partition"]),
        ("--weights gpus:CPU=1", &["unknown partition", "gpu"]),
        ("--weights gpu:CPU=x", &["not a weight"]),
        ("--weights gpu:CPU=1e999", &["not a weight"]),
        ("--weights batch:CPU=1e308", &["--weights", "cpu is so large that usage could overflow"]),
        ("--weights gpu:CUP=1", &["unknown TRES", "cpu"]),
        ("--without-job 99999", &["--without-job", "no job 99999"]),
    ];
    for (flags, words) in cases {
        sandbox.run(&format!("shares {flags}")).refused(words);
    }
    sandbox.run("shares --weights gpu:GRES/gpuu=1").ok().notes(&["never registered any gres/gpuu"]);
    sandbox.run("shares --set-shares p-idle=4294967295").ok().notes(&["at most 2147483646 shares"]);
    // p-climate has 6,940,800 CPU-seconds in sshare.
    let dearest = sandbox.rows("shares --weights batch:CPU=1e100");
    assert_near(&row(&dearest, &[("user", "u01")])["raw_usage"], 6_940_800e100, 1e100);
    sandbox.run("backtest --month 2025-03").refused(&["no data for any day"]);
    sandbox.run("backtest --from 2026-03-01 --to 2062-03-01").refused(&["ten years"]);
}

#[test]
fn a_backtest_passes_through_every_snapshot_of_sshare() {
    for recording in Recording::all() {
        let (first, last) = (&recording.snapshots[0].time, &recording.last().time);
        let rows =
            recording.imported().rows(&format!("backtest --formulas slurm --from {first} --to {}1", &last[..18]));
        let is_oblivious =
            std::fs::read_to_string(recording.folder.join("slurm.conf")).unwrap().contains("DEPTH_OBLIVIOUS");
        for snapshot in &recording.snapshots {
            let day: Vec<Value> =
                rows.iter().filter(|row| row["time"].as_str().unwrap().starts_with(&snapshot.time)).cloned().collect();
            let sshare = psv(&std::fs::read_to_string(recording.file(snapshot, "sshare.psv")).unwrap());
            assert_eq!(day.len(), sshare.len(), "{} {}", recording.folder.display(), snapshot.name);
            for theirs in sshare.iter().filter(|row| !row["User"].is_empty()) {
                let ours = row(
                    &day,
                    &[("account", &theirs["Account"]), ("user", &theirs["User"]), ("partition", &theirs["Partition"])],
                );
                assert_near(
                    &ours["fairshare"],
                    theirs["FairShare"].parse().unwrap(),
                    if is_oblivious { 2e-3 } else { 1e-6 },
                );
            }
        }
    }
}

#[test]
fn the_summary_of_a_backtest_follows_from_its_rows() {
    let sandbox = Recording::named("monthly-26.05").imported();
    let command = "backtest --from 2026-02-25 --to 2026-03-12 --formulas slurm,budget";
    sandbox.write("rows.csv", sandbox.run(&format!("{command} --format csv")).ok().stdout);
    let json = sandbox.rows(command);
    assert_eq!((json.len(), &json[0]["cluster"]), (15 * 20 * 2, &"elbe".into()));
    let csv = sandbox.duckdb("select formula, fairshare from 'rows.csv'");
    assert!(
        csv.iter().zip(&json).all(|(a, b)| a["fairshare"].as_f64() == b["fairshare"].as_f64())
            && csv.len() == json.len()
    );
    let expected = sandbox.duckdb(
        "select formula, avg(fairshare) mean, avg((fairshare < 0.01)::int) low, avg(abs(jump)) jump,
         avg(fairshare) filter (account = 'p-climate') climate from (select *, fairshare - lag(fairshare)
         over (partition by formula, \"user\" order by time) jump from 'rows.csv' where \"user\" is not null)
         group by 1 order by 1 desc",
    );
    let line = |row: &Value| {
        let [mean, low, jump] = ["mean", "low", "jump"].map(|column| number(&row[column]));
        format!("{} {mean:.3} {:.1}% {jump:.4}", row["formula"].as_str().unwrap(), 100.0 * low)
    };
    let [before, after] = [0, 1].map(|formula| number(&expected[formula]["climate"]));
    let gain = format!("p-climate {before:.3} {after:.3} {:+.3}", after - before);
    sandbox.run(command).ok().says(&["does not reschedule", &line(&expected[0]), &line(&expected[1]), &gain]);
    sandbox
        .run(&format!("{command} --set-shares p-climate=360"))
        .ok()
        .says(&["against slurm as it is: 1 account gains"]);
}

fn with_formulas(formulas: &str) -> Sandbox {
    let sandbox = Recording::named("monthly-26.05").imported();
    sandbox.write("sfair.toml", format!("[formulas]\n{formulas}"));
    sandbox
}

#[test]
fn a_sites_formula_works_wherever_a_built_in_one_does() {
    let sandbox = with_formulas(
        "gentle = '1 - 0.25 * used_hours / Budget_Hours'
         mine = 'pow(2, -effective_usage / norm_shares)'
         wild = \"CASE WHEN account = 'p-climate' THEN -3 WHEN raw_shares > 200 THEN 7 ELSE 1 / users END\"",
    );
    let at = "2026-03-03T12:00";
    let u01 = |command: &str| row(&sandbox.rows(command), &[("user", "u01")]).clone();
    let factors = [
        u01(&format!("shares --formula gentle --at {at}"))["fairshare"].clone(),
        u01(&format!("compare --formulas slurm,gentle --at {at}"))["gentle"].clone(),
        u01(&format!("backtest --formulas gentle --from {at} --to 2026-03-04"))["fairshare"].clone(),
        sandbox.run(&format!("explain u01 --formula gentle --at {at} --format json")).ok().json()["fairshare"].clone(),
    ];
    factors.iter().for_each(|factor| assert_near(factor, 1.0 - 0.25 * 1800.0 / 3600.0, 1e-12));
    let rows = sandbox.rows("compare --formulas mine,wild,gentle");
    // sshare's own factors.
    for (user, mine, wild) in [("u01", 0.002031, 0.0), ("u03", 0.779751, 1.0), ("u09", 0.240173, 0.5)] {
        assert_near(&row(&rows, &[("user", user)])["mine"], mine, 1e-6);
        assert_near(&row(&rows, &[("user", user)])["wild"], wild, 0.0);
    }
    assert_eq!(row(&rows, &[("user", "root")])["gentle"], Value::Null, "root has no budget");
}

#[test]
fn each_column_of_a_sites_formula_holds_what_the_manual_says() {
    // For p-climate, from the last sshare: 36 of 1,153 shares, and 6,940,800 of 24,855,815 CPU-seconds.
    let (share, part) = (36.0 / 1153.0, 6_940_800.0 / 24_855_815.0);
    let columns = [
        ("depth", 1.0),
        ("users", 2.0),
        ("raw_shares", 36.0),
        ("norm_shares", share),
        ("cluster_shares", share),
        ("raw_usage", 6_940_800.0),
        ("norm_usage", part),
        ("effective_usage", part),
        ("level_fs", share / part),
        ("classic", 0.002031),
        ("usage_hours", 1928.0),
        ("capacity_hours", 160.0 * 743.0),
        ("used_hours", 1928.0),
        ("budget_hours", 3600.0),
    ];
    let formulas: String =
        columns.iter().map(|(name, value)| format!("of_{name} = '{name} / {value} / 2'\n")).collect();
    let names = columns.map(|(name, _)| format!("of_{name}"));
    let rows = with_formulas(&formulas).rows(&format!("compare --formulas {}", names.join(",")));
    names.iter().for_each(|name| assert_near(&row(&rows, &[("user", "u01")])[name], 0.5, 1e-3));
}

#[test]
fn a_formula_that_gives_no_number_is_refused_with_the_cause() {
    let cases = [
        ("1 - (used_hours", "does not parse"),
        ("2 used_hours", "operator is missing"),
        ("1; drop table jobs", "does not parse"),
        ("used_hour / 2", "names are used_hours"),
        ("account", "yields no number"),
        ("raw_usage > 2", "yields no number"),
        ("NULL", "yields no number"),
        ("1 / 0", "yields no number"),
        ("nullif(users, users)", "no number for any account"),
        ("sqrt(-raw_usage)", "for the account p-climate"),
    ];
    let lines: String = cases.iter().enumerate().map(|(index, (text, _))| format!("f{index} = '{text}'\n")).collect();
    let sandbox = with_formulas(&(lines + "classic = '1'"));
    for (index, (_, cause)) in cases.into_iter().enumerate() {
        let ran = sandbox.run(&format!("backtest --formulas slurm,f{index} --format csv"));
        assert_eq!(ran.refused(&[&format!("formula 'f{index}' in the config file"), cause]).stdout, "");
    }
    sandbox.run("shares --formula classic").refused(&["uses that name itself"]);
    sandbox.run("shares --formula f10").refused(&["unknown formula", "f1"]);
    sandbox.run("shares").ok();
}
