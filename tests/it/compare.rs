//! The formulas side by side.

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
    let suggestions: Vec<&str> = ran.stdout.lines().filter_map(|line| line.strip_prefix("  sfair ")).collect();
    assert!(suggestions.len() >= 3);
    suggestions.iter().for_each(|line| drop(sandbox.run(&format!("--store 'my demo/store' {line}")).ok()));
}
