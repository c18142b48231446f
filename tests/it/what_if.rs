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
        let conf = std::fs::read_to_string(recording.folder.join("slurm.conf")).unwrap();
        let sandbox = recording.imported();
        let read = |snapshot, name| psv(&std::fs::read_to_string(recording.file(snapshot, name)).unwrap());
        for snapshot in &recording.snapshots {
            // The snapshots differ in their time of day, so each is the last day of a backtest of its own.
            let (first_day, time) = (&recording.snapshots[0].time[..10], &snapshot.time);
            let window = format!("--from {first_day}{} --to {}1", &time[10..], &time[..18]);
            let rows = sandbox.rows(&format!("backtest --formulas slurm {window}"));
            let day: Vec<Value> =
                rows.iter().filter(|row| row["time"].as_str().unwrap().starts_with(&snapshot.time)).cloned().collect();
            let sshare = read(snapshot, "sshare.psv");
            assert_eq!(day.len(), sshare.len(), "{} {}", recording.folder.display(), snapshot.name);
            let comparable = crate::support::psv(&crate::shares::comparable(&recording, snapshot, &day));
            for theirs in comparable.iter().filter(|row| !row["User"].is_empty() && !row["FairShare"].is_empty()) {
                let user = &theirs["User"];
                let ours =
                    row(&day, &[("account", &theirs["Account"]), ("user", user), ("partition", &theirs["Partition"])]);
                let tolerance = if conf.contains("DEPTH_OBLIVIOUS") { 2e-3 } else { 1e-6 };
                let difference = number(&ours["fairshare"]) - theirs["FairShare"].parse::<f64>().unwrap();
                assert!(
                    difference.abs() <= tolerance,
                    "{} {}: {ours} {theirs:?}",
                    recording.folder.display(),
                    snapshot.name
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
         avg((tied > 0)::int) tied, avg(abs(moved)) moved from (select *, fairshare - lag(fairshare) over days jump,
         place - lag(place) over days moved from 'rows.csv' where \"user\" is not null
         window days as (partition by formula, \"user\" order by time)) group by 1 order by 1 desc",
    );
    let line = |row: &Value| {
        let [mean, low, jump, tied, moved] =
            ["mean", "low", "jump", "tied", "moved"].map(|column| number(&row[column]));
        format!(
            "{} {mean:.3} {:.1}% {jump:.4} {:.1}% {moved:.4}",
            row["formula"].as_str().unwrap(),
            100.0 * low,
            100.0 * tied
        )
    };
    let ran = sandbox.run(command).ok().says(&[&line(&expected[0]), &line(&expected[1])]);
    insta::assert_snapshot!("backtest", ran.stdout);
}

/// SQL for the place of the row's `factor` among those of its `peers`, with ties at the middle of their places.
fn place_sql(factor: &str, peers: &str) -> String {
    format!(
        "(rank() over (partition by {peers} order by {factor}) - 1 + (count(*) over (partition by {peers}, {factor}) - 1) / 2)
         / (count(*) over (partition by {peers}) - 1)"
    )
}

#[test]
fn a_backtest_compares_places_at_any_level_as_duckdb_ranks_them() {
    let sandbox = Recording::named("fairtree-26.05").imported();
    let command = "backtest --from 2026-03-25 --to 2026-04-07 --formulas slurm,classic";
    sandbox.write("rows.csv", sandbox.run(&format!("{command} --format csv")).ok().stdout);
    let users = format!(
        "(select *, {} as expected, count(*) over (partition by time, formula, fairshare) - 1 as equals
          from 'rows.csv' where \"user\" is not null)",
        place_sql("fairshare", "time, formula")
    );
    let checked = sandbox.duckdb(&format!(
        "select count(*) n, count_if(abs(place - expected) < 1e-12 and tied = equals) good from {users}"
    ));
    assert_eq!([&checked[0]["n"], &checked[0]["good"]], [13 * 21 * 2; 2]);
    let top = "case when account in ('physics', 'biology', 'genomics') then 'science'
               when account in ('cfd', 'passthrough', 'robotics') then 'engineering' else account end";
    for (level, group) in [("account", "account"), ("1", top)] {
        let shifts = sandbox.duckdb(&format!(
            "select {group} as name, avg(expected) filter (formula = 'slurm') as before,
             avg(expected) filter (formula = 'classic') as after from {users} group by 1 order by after - before"
        ));
        let change = |shift: &Value| number(&shift["after"]) - number(&shift["before"]);
        let rises = shifts.iter().filter(|shift| change(shift) > 1e-9).count();
        let [before, after] = ["before", "after"].map(|column| number(&shifts[0][column]));
        let fall = format!("{} {before:.3} {after:.3} {:+.3}", shifts[0]["name"].as_str().unwrap(), after - before);
        sandbox.run(&format!("{command} --level {level}")).ok().says(&[&format!("slurm: {rises} account"), &fall]);
    }
    sandbox.run(&format!("{command} --level user")).ok().says(&["users rise", "User slurm classic Change"]);
    sandbox.run(&format!("{command} --level 0")).refused(&["a depth from 1 up"]);
}

#[test]
fn another_scale_in_the_same_order_moves_no_one() {
    let sandbox = with_formulas("low = 'classic / 4'\nhigh = 'classic / 2'");
    sandbox.run("backtest --formulas low,high").ok().says(&["no account rises or falls"]);
}

#[test]
fn a_backtest_takes_a_list_of_half_lives() {
    let sandbox = Recording::named("fairtree-26.05").imported();
    let command = "backtest --from 2026-03-22 --to 2026-03-28 --formulas slurm --half-life";
    let each = ["1-0", "0"].map(|half_life| sandbox.rows(&format!("{command} {half_life}")));
    assert_eq!(sandbox.rows(&format!("{command} 1-0,0,24:00:00")), each.concat());
    assert_eq!([&each[0][0]["half_life_seconds"], &each[1][0]["half_life_seconds"]], [86_400, 0]);
    insta::assert_snapshot!("half_lives", sandbox.run(&format!("{command} 1-0,0")).ok().stdout);
    sandbox.run("shares --set-shares root=1,2").refused(&["one value", "sfair simulate"]);
    sandbox.run("shares --half-life 1-0,2-0").refused(&["one value", "sfair backtest"]);
}

#[test]
fn a_formula_beyond_the_limits_is_refused_without_being_echoed() {
    let sum = |terms: usize| vec!["0.001"; terms].join(" + ");
    let cases: String = (0..500).map(|index| format!(" WHEN 'a{index}' THEN 1")).collect();
    let sandbox = with_formulas(&format!(
        "most = '{}'\nlong = '{}'\nbroken = '({}'\ncases = \"CASE account{cases} ELSE 0.25 END\"",
        sum(200),
        sum(5000),
        sum(150)
    ));
    let rows = sandbox.rows("backtest --formulas most,cases --from 2026-03-02 --to 2026-03-03");
    for (formula, factor) in [("most", 0.2), ("cases", 0.25)] {
        assert_near(&row(&rows, &[("user", "u01"), ("formula", formula)])["fairshare"], factor, 1e-9);
    }
    for (formula, cause) in [("long", "more than 200 terms"), ("broken", "does not parse")] {
        assert!(sandbox.run(&format!("shares --formula {formula}")).refused(&[cause]).stderr.len() < 500);
    }
    assert!(sandbox.run("explain u01 --formula cases").ok().stdout.len() < 2000);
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
