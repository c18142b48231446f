//! `explain` against what `sshare` printed, and against arithmetic on the stored runs.

use insta::assert_snapshot;
use serde_json::Value;

use crate::policy::with_conf;
use crate::support::{Recording, Sandbox, assert_near, number, psv, row};

const WEEK: f64 = 7.0 * 86_400.0;
/// SQL for the billing rate and the usage factor of a run in the `fairtree` recordings.
pub const RATE: &str =
    "if(partition = 'gpu', cpus * 0.5 + mem_mib / 1024 * 0.125 + gpus * 12.5, cpus + mem_mib / 1024 * 0.25)";
pub const FACTOR: &str = "case qos when 'high' then 2 when 'low' then 0.5 when 'free' then 0 else 1 end";
/// Their last snapshot.
pub const NOW: i64 = 1_775_556_000;

/// SQL for what is left of a second of a run at `NOW`, summed over the run, were decay continuous.
pub fn decayed(half_life: f64) -> String {
    let rate = 0.693 / half_life;
    let left = |time: &str| format!("exp({rate:e} * (coalesce(epoch({time}), {NOW}) - {NOW}))");
    format!("({} - {}) / {rate:e}", left("\"end\""), left("start"))
}

fn explain(sandbox: &Sandbox, what: &str) -> Value {
    sandbox.run(&format!("explain {what} --format json")).ok().json()
}

/// Each question with the text that answers it.
fn transcript<const N: usize>(sandbox: &Sandbox, questions: [&str; N]) -> String {
    let answer =
        |question| format!("$ sfair explain {question}\n{}", sandbox.run(&format!("explain {question}")).ok().stdout);
    questions.map(answer).join("\n")
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

#[test]
fn every_user_is_explained_with_the_numbers_of_sshare() {
    for recording in ["fairtree-22.05", "monthly-26.05", "budgets-26.05", "churn-22.05"].map(Recording::named) {
        let (sandbox, sshare) = (recording.imported(), recording.file(recording.last(), "sshare.psv"));
        let mut users = psv(&std::fs::read_to_string(sshare).unwrap());
        users.retain(|user| !user["User"].is_empty());
        let factors: Vec<f64> = users.iter().map(|user| user["FairShare"].parse().unwrap()).collect();
        for (user, &factor) in users.iter().zip(&factors) {
            let all = explain(&sandbox, &user["User"]);
            let count = users.iter().filter(|other| other["User"] == user["User"]).count();
            assert_eq!(list(&all["associations"]).len(), count);
            let ours =
                row(list(&all["associations"]), &[("account", &user["Account"]), ("partition", &user["Partition"])]);
            assert_near(&ours["fairshare"], factor, if all["formula"] == "depth-oblivious" { 2e-3 } else { 1e-6 });
            assert_near(&ours["raw_usage"], user["RawUsage"].parse().unwrap(), 1.0);
            let text = all["text"].as_str().unwrap();
            assert!(text.contains(&format!("{:.6}", number(&ours["fairshare"]))), "{text}");
            assert!(!["NaN", "inf", "LevelFS", "billing-seconds"].iter().any(|word| text.contains(word)), "{text}");
            if all["formula"] == "fair-tree" {
                let ahead = factors.iter().filter(|&&other| other > factor).count();
                let lost: f64 = list(&ours["levels"]).iter().map(|level| number(&level["places_lost"])).sum();
                assert_eq!((number(&ours["place"]), lost), (ahead as f64 + 1.0, ahead as f64), "{text}");
                assert_near(
                    &list(&ours["levels"]).last().unwrap()["usage"],
                    user["EffectvUsage"].parse().unwrap(),
                    1e-6,
                );
            }
        }
    }
}

#[test]
fn half_a_budget_and_a_factor_of_zero_are_reconciled() {
    let sandbox = Recording::named("monthly-26.05").imported();
    for who in ["u01", "u02", "--account p-climate"] {
        let answer = explain(&sandbox, &format!("{who} --at 2026-03-03T12:00"));
        assert_eq!([&answer["decided_at"], &answer["budget"]["fairshare"]], [&Value::from("root"), &0.75.into()]);
    }
    // 1,800 hours at a share of 36/1153 give 0.5 in a total of 57,650, and 0.1 in that over log2(10).
    sandbox.run("explain u01 --at 2026-03-03T12:00").ok().says(&["17,354 CPU-hours, and 0.5 at 57,650"]);
    let questions = [
        "u01 --at 2026-03-03T12:00",
        "--account p-climate --at 2026-03-03T12:00",
        "u11 --at 2026-03-01 --formula budget",
    ];
    assert_snapshot!("half_a_budget", transcript(&sandbox, questions));
}

#[test]
fn a_budget_is_named_in_its_own_unit_and_a_faulty_sheet_stops_nothing() {
    let sandbox = Recording::named("fairtree-26.05").imported();
    sandbox.write("gpu.csv", "account,tres,hours\nengineering,gpu,100000\n");
    sandbox.run("explain u09 --budgets gpu.csv").ok().says(&["engineering has used", "of 100,000 GPU-hours remain"]);
    sandbox.write("sfair.toml", "budgets = 'missing.csv'");
    sandbox.run("explain u09").ok().says(&["0.285714"]).notes(&["missing.csv"]);
    sandbox.run("explain u09 --formula budget").refused(&["missing.csv"]);
}

#[test]
fn a_budget_older_than_the_cluster_is_told_from_one_older_than_the_store() {
    let recording = Recording::named("monthly-26.05");
    let (whole, from_sacct) = (recording.imported(), Sandbox::new());
    let sacct = recording.file(recording.last(), "sacct.psv");
    from_sacct.run(&format!("import sacct '{}' {}", sacct.display(), recording.flags(recording.last()))).ok();
    let cases = [
        (whole, "the budget is older than the cluster's records, which begin on 20 February"),
        (from_sacct, "the stored jobs go back only to 20 February"),
    ];
    for (sandbox, why) in cases {
        sandbox.write("old.csv", "account,hours,period,from\np-climate,3600,once,2026-01-01\n");
        // sshare has 6,940,800 CPU-seconds.
        sandbox.run("explain u01 --budgets old.csv").ok().says(&["at least 1,928 of its budget of 3,600", why]);
    }
}

#[test]
fn the_deciding_level_is_named_whatever_the_shares() {
    let sandbox = Recording::named("fairtree-26.05").imported();
    let cases = [
        ("u09", "root"),
        ("u09 --set-shares engineering=1000,science=0,idle-a=0,idle-b=0,root@root=0,cfd=400", "engineering"),
        ("u13", "root"),
        ("u14", "root"),
        ("u06", "root"),
        ("u13 --set-shares science=0", "root"),
        ("u12 --formula classic", "cfd"),
        ("--account cfd", "root"),
        ("--account passthrough", "root"),
    ];
    for (question, decided_at) in cases {
        assert_eq!(explain(&sandbox, question)["decided_at"], decided_at, "{question}");
    }
    assert_snapshot!("levels", transcript(&sandbox, cases.map(|(question, _)| question)));
    assert_eq!(explain(&sandbox, "--account cfd")["fairshare"], Value::Null);
    assert_eq!(explain(&sandbox, "u01")["account"], "physics", "the default account comes first");
    assert_eq!(list(&explain(&sandbox, "u11 --partition gpu")["associations"]).len(), 1);
    // In sshare, b and b1 are under their shares, and u03 has most of b1's usage.
    assert_eq!(explain(&Recording::named("churn-26.05").imported(), "u03")["decided_at"], "b1");
}

#[test]
fn two_users_part_at_their_nearest_common_ancestor() {
    let sandbox = Recording::named("fairtree-26.05").imported();
    let cases = [
        ("u09 --vs u12", "engineering", "asker"),
        ("u12 --vs u09", "engineering", "other"),
        ("u09 --vs u10", "robotics", "other"),
        ("u09 --vs u08", "passthrough", "other"),
        ("u09 --vs u01", "root", "other"),
        ("u09 --vs u01@cfd", "engineering", "asker"),
        ("u04 --vs u05", "genomics", "neither"),
        ("u14 --vs u16", "root", "neither"),
    ];
    for (question, ancestor, first) in cases {
        let answer = explain(&sandbox, question);
        assert_eq!([&answer["decided_at"], &answer["vs"]["first"]], [ancestor, first], "{question}");
    }
    // In sshare, cfd has 12,470,714 and robotics 8,906,955 on equal shares: 990 hours apart.
    sandbox.run("explain u09 --vs u12").ok().says(&["990 billing-hours"]);
    assert_snapshot!("versus", transcript(&sandbox, ["u09 --vs u12", "u09 --vs u10", "u04 --vs u05"]));
}

#[test]
fn the_jobs_that_started_while_the_askers_waited_are_those_that_duckdb_finds() {
    let sandbox = Recording::named("fairtree-26.05").imported();
    let pairs = sandbox.duckdb(
        "select asker, \"user\" other, count(*) runs, arg_max(job_id, (start, job_id)) latest
         from jobs theirs, (select distinct \"user\" asker from jobs)
         where asker != \"user\" and start is distinct from \"end\" and exists (from jobs own where own.user = asker
             and own.eligible < theirs.start and theirs.start < coalesce(own.start, own.end, 'infinity'))
         group by all order by runs desc, asker, other",
    );
    assert!(pairs.len() > 5 && number(&pairs[0]["runs"]) > 1.0, "{pairs:?}");
    for pair in pairs.iter().step_by(pairs.len() / 5) {
        let [asker, other] = ["asker", "other"].map(|column| pair[column].as_str().unwrap());
        let found = &explain(&sandbox, &format!("{asker} --vs {other}"))["vs"]["overtaking"];
        assert_eq!([&found["runs"], &found["latest_job_id"]], [&pair["runs"], &pair["latest"]], "{pair}");
    }
    assert!(!pairs.iter().any(|pair| pair["asker"] == "u09" && pair["other"] == "u12"));
    sandbox.run("explain u09 --vs u12").ok().says(&["Since 20 March, no job of u12 has started while one of yours"]);
}

#[test]
fn a_job_without_an_association_overtakes_no_one() {
    for (association, runs) in [("", 1), ("0", 0)] {
        let sandbox = Sandbox::new();
        let jobs = format!(
            "JobID|User|Account|AssocID|Submit|Start|End|NCPUS
1|u01|a||2026-03-01T08:00:00|2026-03-01T12:00:00|2026-03-01T13:00:00|1
2|u02|a|{association}|2026-03-01T09:00:00|2026-03-01T10:00:00|2026-03-01T11:00:00|1
"
        );
        sandbox.write("jobs.psv", jobs);
        sandbox.run("import sacct jobs.psv --cluster c --timezone UTC").ok();
        assert_eq!(explain(&sandbox, "u01 --vs u02")["vs"]["overtaking"]["runs"], runs);
    }
}

#[test]
fn the_other_priority_factors_are_named() {
    let cases = [
        (
            "PriorityWeightFairshare=500\nPriorityWeightAge=1000\nPriorityWeightQOS=20",
            "500 points of priority here, beside time in the queue (1,000) and QOS (20)",
        ),
        ("PriorityWeightAge=1000", "no weight in job priority here"),
    ];
    for (weights, words) in cases {
        let sandbox = with_conf("fairtree-26.05", |conf| conf.replace("PriorityWeightFairshare=100000", weights));
        sandbox.run("explain u09 --vs u12").ok().says(&[words]);
    }
}

#[test]
fn the_heaviest_jobs_are_those_that_duckdb_finds() {
    let sandbox = Recording::named("fairtree-26.05").imported();
    let expected = sandbox.duckdb(&format!(
        "select coalesce(array_job_id, job_id) id, sum({RATE} * {FACTOR} * {}) kept from jobs
         where account in ('cfd', 'passthrough', 'robotics') and start is not null group by 1 order by 2 desc limit 10",
        decayed(WEEK)
    ));
    let ours = explain(&sandbox, "--account engineering");
    assert_eq!(list(&ours["jobs"]).len(), 10);
    for (job, expected) in list(&ours["jobs"]).iter().zip(&expected) {
        assert_eq!(job["job_id"], expected["id"]);
        assert_near(&job["raw_usage"], number(&expected["kept"]), 1e-3 * number(&expected["kept"]));
    }
}

#[test]
fn a_forecast_holds_when_its_assumption_is_played_out() {
    let sandbox = Recording::named("fairtree-26.05").imported();
    let recent = format!("greatest(0, coalesce(epoch(\"end\"), {NOW}) - greatest(epoch(start), {NOW} - {WEEK}))");
    let others = sandbox.duckdb(&format!(
        "select sum({RATE} * {FACTOR} * {recent}) / {WEEK} pace from jobs
         where account not in ('cfd', 'passthrough', 'robotics') and start is not null"
    ));
    // engineering's usage and the root's, from sshare, stepped an hour at a time until it is within its 1 share of 17.
    let (mut own, mut total, mut hours, decay) = (25_791_925.0, 44_198_009.0, 0, (-0.693 * 3600.0 / WEEK).exp());
    while own / total > 1.0 / 17.0 {
        (own, total, hours) = (own * decay, total * decay + 3600.0 * number(&others[0]["pace"]), hours + 1);
    }
    let forecast = &explain(&sandbox, "--account engineering")["forecast"];
    let date = chrono::DateTime::parse_from_rfc3339(forecast["within_share"].as_str().unwrap()).unwrap();
    assert!((date.timestamp() - NOW - 3600 * hours).abs() <= 7200, "{date} is not {hours} hours on");
    // By then only the six users without usage, and none of science's seven, are ahead of its best.
    assert_near(&forecast["steps"][1]["highest_fairshare"], 15.0 / 21.0, 1e-9);
}

#[test]
fn a_job_is_charged_its_weights_usage_factor_and_suspension() {
    let sandbox = Recording::named("fairtree-26.05").imported();
    // Suspended, an array at double the price, one of its tasks, and a requeued job.
    for (id, filter) in [
        ("214", "job_id = 214"),
        ("192", "array_job_id = 192"),
        ("192_2", "job_label = '192_2'"),
        ("31", "job_id = 31"),
    ] {
        let expected = &sandbox.duckdb(&format!(
            "select count(*) runs, sum({RATE} * {FACTOR} * (epoch(\"end\") - epoch(start))) charged,
             sum({RATE} * {FACTOR} * {}) kept from jobs where {filter}",
            decayed(WEEK)
        ))[0];
        let ours = explain(&sandbox, &format!("--job {id}"));
        assert_eq!(list(&ours["runs"]).len(), expected["runs"]);
        assert_near(&ours["charged"], number(&expected["charged"]), 1e-3);
        assert_near(&ours["raw_usage"], number(&expected["kept"]), 1e-3 * number(&expected["kept"]));
    }
    // From 11:00:26 to 14:07:20, by the recording's log of what the admin did.
    assert_near(&explain(&sandbox, "--job 214")["runs"][0]["suspended_seconds"], 11_214.0, 2.0);
    assert_snapshot!(
        "jobs",
        transcript(&sandbox, ["--job 214", "--job 31", "--job 214 --at 2026-03-25", "--job 214 --half-life 1"])
    );
}

#[test]
fn a_reset_takes_a_job_out_of_the_usage() {
    let sandbox = Recording::named("monthly-26.05").imported();
    sandbox.run("explain --job 1").ok().says(&["nothing counts any more", "reset since it ran"]);
    // u11's only job has all of the RawUsage that sshare shows.
    let id = &sandbox.duckdb("select job_id from jobs where \"user\" = 'u11'")[0]["job_id"];
    assert_near(&explain(&sandbox, &format!("--job {id}"))["raw_usage"], 460_928.0, 1.0);
}

#[test]
fn unknown_names_get_the_nearest() {
    let sandbox = Recording::named("churn-26.05").imported();
    let cases: [(&str, &[&str]); 11] = [
        ("u5", &["unknown user 'u5'", "names are u05"]),
        ("b1", &["--account b1"]),
        ("--account b3", &["unknown account 'b3'", "b1"]),
        ("u01 --account b1", &["u01 has no association in the account b1", "u01 is in a"]),
        ("u01 --account b3", &["unknown account 'b3' for the user u01", "names are a"]),
        ("u01 --vs u99", &["--vs", "unknown user"]),
        ("u01 --vs u01", &["own association"]),
        ("u01 --formula clasic", &["names are classic"]),
        ("u06", &["deleted", "--at"]),
        ("--job 99999", &["no job 99999"]),
        ("--job x", &["not a job id"]),
    ];
    for (question, words) in cases {
        sandbox.run(&format!("explain {question}")).refused(words);
    }
    sandbox.run("explain U06 --at 2026-06-03").ok().says(&["u06 (b2)"]);
}

#[test]
fn a_second_account_is_not_dropped_in_silence() {
    let sandbox = Recording::named("churn-26.05").imported();
    sandbox.run("explain u01@b1 --account a").ok().says(&["u01 (a)"]).notes(&["--account a is used, not @b1"]);
    assert!(!sandbox.run("explain u01@A --account a").ok().stderr.contains("two accounts"));
}

#[test]
fn the_private_form_names_no_other_account() {
    let sandbox = Recording::named("fairtree-26.05").imported();
    sandbox.write("budgets.csv", "account,hours\nscience,10\nbiology,90000\nengineering,90000\n");
    let accounts =
        ["science", "biology", "genomics", "physics", "engineering", "passthrough", "robotics", "cfd", "guests"];
    for (account, formula) in accounts.iter().zip(["slurm", "classic", "slurm", "budget"].iter().cycle()) {
        let text = sandbox
            .run(&format!("explain -A {account} --private --formula {formula} --budgets budgets.csv"))
            .ok()
            .stdout;
        assert!(accounts.iter().all(|other| text.contains(other) == (other == account)), "{text}");
    }
    assert_snapshot!("private", transcript(&sandbox, ["-A genomics --private", "u09 --private"]));
}

#[test]
fn a_number_is_taken_as_a_job() {
    let sandbox = Recording::named("fairtree-26.05").imported();
    for (short, long) in [("214", "--job 214"), ("192_2", "--job 192_2"), ("214 --vs 195", "--job 214 --vs-job 195")] {
        let [short, long] = [short, long].map(|flags| sandbox.run(&format!("explain {flags}")).ok().stdout);
        assert_eq!(short, long);
    }
    let unknown = sandbox.run("explain 467000").refused(&["job", "467000"]);
    assert!(!unknown.stderr.contains("u0"), "{}", unknown.stderr);
}
