//! The formulas side by side.

use serde_json::Value;

use crate::support::{Database, Recording, Sandbox, assert_near, number, row};

#[test]
fn half_a_budget_on_the_third_is_almost_nothing_to_slurm() {
    for name in ["monthly-22.05", "monthly-26.05"] {
        let rows = Recording::named(name)
            .imported()
            .rows("compare --formulas slurm,budget,budget-exp,capacity,capacity-to-date --at 2026-03-03T12:00");
        for user in ["", "u01", "u02"] {
            let climate = row(&rows, &[("account", "p-climate"), ("user", user)]);
            assert!(number(&climate["slurm"]) < 0.005);
            assert_near(&climate["budget"], 0.75, 1e-12);
            assert_near(&climate["budget-exp"], 0.5_f64.sqrt(), 1e-12);
            let of_capacity = |hours: f64| (-1800.0 / (160.0 * hours) / (36.0 / 1153.0)).exp2();
            assert_near(&climate["capacity"], of_capacity(743.0), 1e-9);
            assert_near(&climate["capacity-to-date"], of_capacity(60.0), 1e-9);
        }
        assert!(row(&rows, &[("user", "root")])["budget"].is_null());
    }
}

#[test]
fn where_usage_decays_the_two_capacity_formulas_agree() {
    let sandbox = Recording::named("churn-26.05").imported();
    let (rows, shares) = (sandbox.rows("compare --formulas capacity,capacity-to-date"), sandbox.rows("shares"));
    assert!(rows.iter().all(|row| row["capacity"] == row["capacity-to-date"]));
    let d: f64 = 1.0 - 0.693 / (14.0 * 86_400.0);
    let capacity: f64 = (1..=14 * 288 + 144).map(|tick| 160.0 * 300.0 * d.powi(300 * tick)).sum();
    let a = [("account", "a"), ("user", "")];
    assert_near(
        &row(&rows, &a)["capacity"],
        (-number(&row(&shares, &a)["raw_usage"]) / capacity / (10.0 / 101.0)).exp2(),
        1e-9,
    );
}

#[test]
fn the_budget_factor_depends_neither_on_the_day_nor_on_other_accounts() {
    const MARCH: i64 = 1_772_319_600;
    let recording = Recording::named("monthly-26.05");
    let database = Database::of(&recording, recording.last());
    let mut random = fastrand::Rng::with_seed(5);
    let mut slurm_factors = Vec::new();
    for _ in 0..12 {
        let (start, hours) = (MARCH + random.i64(0..20 * 86_400), random.i64(1..200));
        let at = chrono::DateTime::from_timestamp(random.i64(start + hours * 3600..MARCH + 30 * 86_400), 0)
            .unwrap()
            .to_rfc3339();
        database.sql(&format!(
            "delete from elbe_job_table where account = 'p-climate' and cpus_req != 40;
             update elbe_job_table set time_start = {start}, time_end = {} where account = 'p-climate';
             update elbe_job_table set time_end = time_start + 1 + crc32(id_job + {}) % {} where account != 'p-climate' and time_start > 0;
             update elbe_assoc_table set shares = {}, grp_tres_mins = '1={}' where acct = 'p-fusion' and user = ''",
            start + hours * 3600,
            random.u16(..),
            random.u32(1..900_000),
            random.u8(..),
            random.u32(..999_999)
        ));
        let sandbox = Sandbox::new();
        sandbox
            .run(&format!(
                "pull --db '{}' --timezone Europe/Berlin --slurm-conf '{}/slurm.conf'",
                database.url(),
                recording.folder.display()
            ))
            .ok();
        let rows = sandbox.rows(&format!("compare --formulas budget,slurm --at {at}"));
        let climate = row(&rows, &[("account", "p-climate"), ("user", "")]);
        assert_near(&climate["budget"], (1.0 - 40.0 * hours as f64 / 7200.0).max(0.0), 1e-12);
        slurm_factors.push(number(&climate["slurm"]).to_bits());
    }
    slurm_factors.dedup();
    assert_eq!(slurm_factors.len(), 12, "Slurm's own factor does move");
}

#[test]
fn the_demo_needs_no_server_and_its_suggestions_work() {
    let sandbox = Sandbox::new();
    sandbox.run("demo 'my demo'").ok();
    let ran = sandbox
        .run("demo 'my demo'")
        .ok()
        .says(&["p-climate 0.000000 0.750000 0.707107 0.7145", "SFAIR_STORE='my demo/store'"]);
    assert!(sandbox.read("my demo/report/index.html").contains("<svg") && !sandbox.path("store").exists());
    assert!(sandbox.read("my demo/simulation.html").contains("shorter for astro"));
    let (mut store, mut suggestions) = ("", 0);
    for line in ran.stdout.lines() {
        store = line.strip_prefix("  export SFAIR_STORE=").unwrap_or(store);
        if let Some(command) = line.strip_prefix("  sfair ") {
            sandbox.run(&format!("--store {store} {command}")).ok();
            suggestions += 1;
        }
    }
    assert!(suggestions >= 5);
}

/// A recording whose size is known only from `known_from` on, as after a purge of slurmdbd's events.
pub fn sized_from(name: &str, known_from: &str) -> Sandbox {
    let (recording, sandbox) = (Recording::named(name), Sandbox::new());
    let database = Database::of(&recording, recording.last());
    let start = chrono::DateTime::parse_from_rfc3339(known_from).unwrap().timestamp();
    database.sql(&format!(
        "update {}_event_table set time_start = {start} where node_name = '' and state = 0",
        recording.cluster
    ));
    sandbox.run(&format!("pull --db '{}' {}", database.url(), recording.flags(recording.last()))).ok();
    sandbox
}

#[test]
fn a_figure_that_needs_an_unknown_size_is_unknown() {
    let sandbox = sized_from("monthly-26.05", "2026-02-26T00:00:00+01:00");
    sandbox.write("sfair.toml", "[formulas]\nmine = 'CASE WHEN capacity_hours > 0 THEN 0.5 ELSE 1 END'");
    sandbox.write("part.csv", "account,hours,period\np-climate,10%,month\np-optics,1000,month\n");
    let why = "the size of elbe is not known before 26 February 2026 00:00 CET";
    let u01 = |rows: &[Value]| row(rows, &[("user", "u01")]).clone();
    // Before the first event, and after it within the same reset period.
    for at in ["2026-02-24", "2026-02-28"] {
        for formula in ["capacity", "capacity-to-date", "mine"] {
            let ran = sandbox.run(&format!("shares --formula {formula} --at {at} --format json")).ok().notes(&[why]);
            assert!(ran.rows().iter().all(|row| row["fairshare"].is_null() && row["norm_usage"].is_null()));
        }
        for plan in
            ["priority --formula capacity", "shares --formula mine", "priority --formula budget --budgets part.csv"]
        {
            sandbox.run(&format!("plan {plan} --at {at} --default 0.5")).refused(&["are unknown"]);
        }
        let compared = u01(&sandbox.rows(&format!("compare --formulas slurm,capacity --at {at}")));
        assert!(compared["capacity"].is_null() && compared["slurm"].is_number());
        let ran = sandbox.run(&format!("shares --formula budget --budgets part.csv --at {at} --format json")).ok();
        let rows = ran.notes(&["budget of p-climate are unknown"]).rows();
        assert!(u01(&rows)["fairshare"].is_null());
        assert!(row(&rows, &[("account", "p-optics"), ("user", "")])["fairshare"].is_number());
    }
    let explained = ["", "--vs u03"]
        .map(|flags| sandbox.run(&format!("explain u01 --formula capacity --at 2026-02-28 {flags}")).ok().stdout);
    insta::assert_snapshot!("unknown_capacity", explained.join("\n"));

    let ran = sandbox.run("backtest --formulas capacity --from 2026-02-27T12:00 --to 2026-03-04 --format json").ok();
    let rows = ran.notes(&["on 2 of the 5 days", why]).rows();
    let days: Vec<&Value> = rows.iter().filter(|row| row["user"] == "u01").collect();
    assert!(days[..2].iter().all(|day| day["fairshare"].is_null() && day["place"].is_null()));
    assert_near(&days[4]["fairshare"], (-1800.0 / (160.0 * 743.0) / (36.0 / 1153.0_f64)).exp2(), 1e-9);

    let months = sandbox.run("usage --by month --percent --format json").ok().notes(&[why]).rows();
    assert!(months[0]["capacity_percent"].is_null());
    assert_near(
        &months[1]["capacity_percent"],
        100.0 * number(&months[1]["cpu_seconds"]) / (160.0 * 276.0 * 3600.0),
        1e-9,
    );

    sandbox.run("report --out report --at 2026-02-28").ok();
    let front = sandbox.read("report/index.html");
    assert!(
        front.contains(why) && front.contains("of capacity from 26 February") && !front.contains("Under capacity"),
        "{front}"
    );
    let accounts: Vec<Value> = serde_json::from_str(&sandbox.read("report/data/accounts.json")).unwrap();
    assert!(accounts.iter().all(|account| account["capacity"].is_null()));
}

#[test]
fn an_unknown_size_stops_mattering_as_it_decays_or_if_no_job_ran() {
    let sandbox = sized_from("fairtree-26.05", "2026-03-24T00:00:00+01:00");
    let whole = Recording::named("fairtree-26.05").imported();
    let factor = |sandbox: &Sandbox, half_life: &str| {
        row(&sandbox.rows(&format!("shares --formula capacity --half-life {half_life}")), &[("user", "u09")])["fairshare"].clone()
    };
    // The size has been known for 14.5 days.
    assert!(factor(&sandbox, "7-0").is_null() && factor(&sandbox, "0").is_null());
    assert_near(&factor(&sandbox, "1-0"), number(&factor(&whole, "1-0")), 1e-4);
    // This cluster began on 20 February, with its first event.
    let young = Recording::named("monthly-26.05").imported();
    let ran = young.run("usage --month 2026-02 --by cluster --percent --format json").ok();
    let february = &ran.rows()[0];
    assert_near(
        &february["capacity_percent"],
        100.0 * number(&february["cpu_seconds"]) / (160.0 * 9.0 * 86_400.0),
        1e-3,
    );
    let shares = young.run("shares --formula capacity --at 2026-02-25 --format json").ok();
    assert!(shares.rows().iter().all(|row| row["fairshare"].is_number()));
    assert_eq!(ran.stderr + &shares.stderr, "");
}
