//! Balances, against DuckDB's sums over the runs and against `sshare`.

use serde_json::Value;

use crate::support::{Database, Recording, Sandbox, assert_near, number, psv, row};

const HEADER: &str = "account,tres,hours,period,from,until,cluster\n";
const TEAMS: &str = "account like 'team-%'";
const LAB_X: &str = "account = 'lab-x'";
const START: &str = "2026-10-24 00:00:00-07";
const NOVEMBER: &str = "2026-11-01 00:00:00-07";
const END: &str = "2026-11-08 12:00:00-08";

/// The hours of `amount` that the runs which match `filter` held between two times.
fn held(sandbox: &Sandbox, amount: &str, filter: &str, from: &str, to: &str) -> f64 {
    let [from, to] = [from, to].map(|time| format!("timestamptz '{time}'"));
    let seconds =
        format!("greatest(0, epoch(least(coalesce(\"end\", {to}), {to})) - epoch(greatest(start, submit, {from})))");
    let sql = format!(
        "select coalesce(sum({amount} * {seconds}), 0) / 3600 h from jobs where start is not null and {filter}"
    );
    number(&sandbox.duckdb(&sql)[0]["h"])
}

fn balances(sandbox: &Sandbox, rows: &str, flags: &str) -> Vec<Value> {
    sandbox.write("sheet.csv", format!("{HEADER}{rows}"));
    sandbox.rows(&format!("budgets --budgets sheet.csv {flags}"))
}

fn of<'a>(rows: &'a [Value], account: &str) -> &'a Value {
    row(rows, &[("account", account)])
}

/// The `budgets` recording, after `edit` has had its dump.
fn edited(sandbox: &Sandbox, edit: impl Fn(String) -> String) {
    let recording = Recording::named("budgets-22.05");
    sandbox.write("dump.sql", edit(recording.sql(recording.last())));
    sandbox.run("import dump dump.sql --timezone America/Los_Angeles --as-of 2026-11-08T12:00").ok();
}

#[test]
fn a_limit_is_kept_undecayed_beside_slurms_counter() {
    for name in ["budgets-22.05", "budgets-26.05"] {
        let recording = Recording::named(name);
        let sandbox = recording.imported();
        let rows = sandbox.run("budgets --format json").ok().notes(&["NONE", "counts once"]).rows();
        let sshare = psv(&std::fs::read_to_string(recording.file(recording.last(), "sshare.psv")).unwrap());
        for (account, filter, budget) in [("students", TEAMS, 5000.0), ("team-a", "account = 'team-a'", 2000.0)] {
            let slurm = sshare.iter().find(|row| row["Account"] == account).unwrap();
            let minutes = slurm["GrpTRESRaw"].split(',').find_map(|entry| entry.strip_prefix("cpu=")).unwrap();
            assert_near(&of(&rows, account)["slurm_counter_hours"], minutes.parse::<f64>().unwrap() / 60.0, 1.0 / 60.0);
            assert_near(
                &of(&rows, account)["remaining_hours"],
                budget - held(&sandbox, "cpus", filter, START, END),
                1e-6,
            );
        }
    }
}

#[test]
fn an_overspent_account_is_flagged_unless_slurm_stops_it() {
    let sandbox = Recording::named("budgets-26.05").imported();
    sandbox.run("budgets").ok().says(&["team-a has used 4,871 of 2,000", "not stopping it", "reads 1,627"]);
    let stopped = Sandbox::new();
    edited(&stopped, |sql| sql.replace("1=300000", "1=60"));
    assert_eq!(of(&stopped.rows("budgets"), "students")["note"], "overspent");
}

#[test]
fn a_monthly_budget_is_forecast_at_a_named_pace() {
    let sandbox = Recording::named("monthly-26.05").imported();
    let rows = sandbox.rows("budgets --at 2026-03-03T12:00");
    let climate = of(&rows, "p-climate");
    // 1,800 hours in 60 leave 1,800 for the next 60.
    assert_near(&climate["used_hours"], 1800.0, 1e-9);
    assert_eq!([&climate["runs_out"], &climate["status"]], ["2026-03-06T00:00:00+01:00", "warning"]);
    assert_eq!(climate["period_end"], "2026-04-01T00:00:00+02:00");
    assert_eq!((&of(&rows, "p-idle")["runs_out"], &of(&rows, "p-idle")["status"]), (&Value::Null, &"ok".into()));
    sandbox.run("budgets --at 2026-03-03T12:00").ok().says(&["720 CPU-hours a day", "last 60 hours", "6 March"]);
    let rows =
        balances(&sandbox, "p-climate,cpu,3600,month\np-climate,cpu,720,once,2026-03-05\n", "--at 2026-03-03T12:00");
    assert_eq!(rows[0]["runs_out"], "2026-03-07T00:00:00+01:00", "a top-up to come adds a day");
}

#[test]
fn a_first_row_applies_at_once_and_a_change_from_the_next_period() {
    let sandbox = Recording::named("monthly-26.05").imported();
    let sheet = "p-climate,cpu,9000,month,2026-03-05\np-climate,cpu,7200,month,2026-03-02\n";
    let at = |time: &str| balances(&sandbox, sheet, &format!("--at {time}"));
    assert!(at("2026-03-01T12:00").is_empty());
    assert_eq!([&at("2026-03-12")[0]["budget_hours"], &at("2026-04-01")[0]["budget_hours"]], [7200.0, 9000.0]);
    sandbox.write("sfair.toml", "budgets = 'sheet.csv'");
    let rows = sandbox.rows("shares --formula budget --at 2026-03-03T12:00");
    assert_near(&row(&rows, &[("account", "p-climate"), ("user", "u01")])["fairshare"], 1.0 - 1800.0 / 14400.0, 1e-9);
    assert!(row(&rows, &[("account", "p-fusion"), ("user", "")])["fairshare"].is_null());
}

#[test]
fn each_tres_has_its_own_balance_and_the_most_used_sets_the_factor() {
    let sandbox = Recording::named("budgets-26.05").imported();
    let sheet = "lab-x,cpu,90000,month\nlab-x,GPU,400,month\nlab-x,billing,90000,month\n";
    let rows = balances(&sandbox, sheet, "");
    for (tres, column) in [("cpu", "cpus"), ("gres/gpu", "gpus"), ("billing", "billing")] {
        assert_near(&row(&rows, &[("tres", tres)])["used_hours"], held(&sandbox, column, LAB_X, NOVEMBER, END), 1e-6);
    }
    let factors = sandbox.rows("compare --formulas budget --budgets sheet.csv");
    let expected = 1.0 - held(&sandbox, "gpus", LAB_X, NOVEMBER, END) / 800.0;
    assert_near(&row(&factors, &[("user", "u05")])["budget"], expected, 1e-9);
}

#[test]
fn recurring_hours_are_spent_first_and_then_those_that_expire_soonest() {
    let sandbox = Recording::named("budgets-26.05").imported();
    let used = |from, to| held(&sandbox, "cpus", LAB_X, from, to);
    let bought = "lab-x,cpu,9000,once,2026-10-24\nlab-x,cpu,500,once,2026-11-02\nlab-x,cpu,-100,once,2026-11-05\n";
    assert_near(&balances(&sandbox, bought, "")[0]["remaining_hours"], 9400.0 - used(START, END), 1e-6);
    assert_eq!(balances(&sandbox, bought, "--at 2026-11-03")[0]["budget_hours"], 9500.0);

    // All use up to 1 November comes out of the hours that then expire.
    let expiring = format!("{bought}lab-x,cpu,50000,once,2026-10-24,2026-11-01\n");
    assert_near(&balances(&sandbox, &expiring, "")[0]["remaining_hours"], 9400.0 - used(NOVEMBER, END), 1e-6);

    let weeks = [START, "2026-10-31 00:00:00-07", "2026-11-07 00:00:00-08", END];
    let beyond: Vec<f64> = weeks.windows(2).map(|week| used(week[0], week[1]) - 1000.0).collect();
    assert!(beyond[..2].iter().any(|&hours| hours > 0.0) && beyond[2] < 0.0, "{beyond:?}");
    let once = 9400.0 - beyond[0].max(0.0) - beyond[1].max(0.0);
    let rows = balances(&sandbox, &format!("{bought}lab-x,cpu,1000,7d,2026-10-24\n"), "");
    assert_near(&rows[0]["once_hours"], once, 1e-6);
    assert_near(&rows[0]["remaining_hours"], once - beyond[2], 1e-6);
}

#[test]
fn a_central_fund_is_divided_equally_and_caps_its_children() {
    let sandbox = Recording::named("budgets-26.05").imported();
    let fund = "students,cpu,4500,once,2026-10-24\nstudents/*,cpu,equal,once,2026-10-24\n";
    let rows = balances(&sandbox, fund, "");
    assert_near(
        &of(&rows, "team-b")["remaining_hours"],
        1500.0 - held(&sandbox, "cpus", "account = 'team-b'", START, END),
        1e-6,
    );
    assert_near(&of(&rows, "team-b")["available_hours"], 4500.0 - held(&sandbox, "cpus", TEAMS, START, END), 1e-6);
    assert_eq!([&of(&rows, "team-b")["status"], &of(&rows, "team-b")["limited_by"]], ["exhausted", "students"]);
    let rows = balances(&sandbox, &format!("{fund}students,cpu,300,once,2026-11-01\n"), "");
    assert_eq!(of(&rows, "team-c")["budget_hours"], 1600.0);
}

#[test]
fn a_new_group_shrinks_no_ones_equal_part() {
    let sandbox = Sandbox::new();
    // team-c is created on 1 November.
    let created = regex::Regex::new(r"\(\d{10},(\d{10},[^()]*'team-c')").unwrap();
    edited(&sandbox, |sql| created.replace_all(&sql, "(1793559600,$1").into_owned());
    let fund = "students,cpu,6000,once,2026-10-24\nstudents/*,cpu,equal,once,2026-10-24\n";
    let rows = balances(&sandbox, fund, "");
    assert_eq!((rows.len(), &of(&rows, "team-a")["budget_hours"]), (3, &3000.0.into()));
    let rows = balances(
        &sandbox,
        &format!("{fund}students,cpu,900,once,2026-11-02\nstudents/*,cpu,equal,once,2026-11-02\n"),
        "",
    );
    assert_eq!([&of(&rows, "team-a")["budget_hours"], &of(&rows, "team-c")["budget_hours"]], [3300.0, 300.0]);
}

#[test]
fn a_percentage_counts_physical_use_in_each_period() {
    let sandbox = Recording::named("churn-26.05").imported();
    let used = |amount, filter| held(&sandbox, amount, filter, "2026-06-01 00:00:00Z", "2026-06-15 00:00:00Z");
    let rows = balances(&sandbox, "a,cpu,10%,14d,2026-06-01\nb,cpu,2%,14d,2026-06-01\n", "--history");
    let first = |account| row(&rows, &[("account", account), ("period_start", "2026-06-01T00:00:00+00:00")]);
    assert_eq!(rows.len(), 4);
    assert_near(&first("a")["budget_hours"], 0.1 * 160.0 * 14.0 * 24.0, 1e-6);
    assert_near(&first("a")["used_hours"], used("cpus", "account = 'a'"), 1e-6);
    assert_near(&first("b")["used_hours"], used("cpus", "account like 'b%'"), 1e-6);
    assert_eq!([&first("a")["status"], &first("b")["status"], &first("b")["note"]], ["ok", "exhausted", "went over"]);

    // In hours, the QOS rush counts twice, and three times from its change.
    let change = "2026-06-06 09:01:30Z";
    let rush = |from, to| held(&sandbox, "cpus", "account = 'a' and qos = 'rush'", from, to);
    let extra = rush("2026-06-01 00:00:00Z", change) + 2.0 * rush(change, "2026-06-15 00:00:00Z");
    let rows = balances(&sandbox, "a,cpu,9000,14d,2026-06-01\n", "--history");
    assert_near(&rows[0]["used_hours"], used("cpus", "account = 'a'") + extra, 1e-6);
}

#[test]
fn a_percentage_of_a_traces_machine_has_the_size_in_its_header() {
    let sandbox = Sandbox::new();
    // It begins on 1 January 2026. One job has 4 CPUs for an hour from 06:00, and one has 8 on the next day.
    let jobs =
        "1 21600 0 3600 4 -1 -1 -1 -1 -1 1 1 1 -1 -1 -1 -1 -1\n2 90000 0 3600 8 -1 -1 -1 -1 -1 1 1 1 -1 -1 -1 -1 -1\n";
    sandbox.write("t.swf", format!("; UnixStartTime: 1767225600\n; TimeZoneString: UTC\n; MaxProcs: 100\n{jobs}"));
    sandbox.run("import swf t.swf").ok();
    let rows = balances(&sandbox, "group1,cpu,10%,day\n", "--history");
    assert_eq!([&rows[0]["budget_hours"], &rows[1]["budget_hours"], &rows[1]["used_hours"]], [240.0, 240.0, 8.0]);
    assert!(!rows[0]["note"].as_str().unwrap().contains("size"), "{rows:?}");
    assert_eq!(balances(&sandbox, "group1,mem,10%,day\n", "")[0]["note"], "cluster size unknown");
}

#[test]
fn a_budget_older_than_history_is_unknown_without_an_opening_balance() {
    let sandbox = Recording::named("budgets-26.05").imported();
    let old = "research,cpu,90000,once,2026-01-01\nlab-x,cpu,90000,month\n";
    let rows = balances(&sandbox, old, "");
    assert_eq!(of(&rows, "research")["status"], "unknown");
    assert!(of(&rows, "research")["remaining_hours"].is_null() && of(&rows, "lab-x")["available_hours"].is_null());
    sandbox.run("shares --formula budget --budgets sheet.csv").ok().notes(&["research is unknown"]);
    let rows = balances(&sandbox, &format!("{old}research,cpu,7000,opening,2026-11-01\n"), "");
    let since = held(&sandbox, "cpus", "account like 'lab-%'", NOVEMBER, END);
    assert_near(&of(&rows, "research")["remaining_hours"], 7000.0 - since, 1e-6);
    assert_eq!(of(&sandbox.rows("budgets --budget-period month --at 2026-10-31"), "team-b")["status"], "unknown");
}

#[test]
fn history_starts_after_purged_jobs() {
    let recording = Recording::named("budgets-26.05");
    let (database, sandbox) = (Database::of(&recording, recording.last()), Sandbox::new());
    database.sql("delete from sierra_job_table where time_end between 1 and 1793516400");
    sandbox.run(&format!("pull --db '{}' {}", database.url(), recording.flags(recording.last()))).ok();
    let sheet = "students,cpu,5000,once,2026-10-24\nlab-y,cpu,5000,once,2026-10-31\nlab-x,cpu,9000,month\n";
    let rows = balances(&sandbox, sheet, "");
    assert_eq!([&of(&rows, "students")["status"], &of(&rows, "lab-y")["status"]], ["unknown", "unknown"]);
    assert_near(&of(&rows, "lab-x")["used_hours"], held(&recording.imported(), "cpus", LAB_X, NOVEMBER, END), 1e-6);
}

#[test]
fn a_budget_can_span_clusters() {
    let sandbox = Sandbox::new();
    edited(&sandbox, |sql| sql);
    edited(&sandbox, |sql| sql.replace("sierra", "nevada").replace("lab-y", "lab-z"));
    let sheet = "lab-x,cpu,9000,month,,,sierra nevada\nlab-z,cpu,100,month\nteam-a,cpu,50,month,,,nevada\n";
    let rows = balances(&sandbox, sheet, "--cluster sierra");
    assert_eq!((rows.len(), &rows[0]["shared_with"]), (1, &"nevada".into()));
    assert_near(&rows[0]["used_hours"], held(&sandbox, "cpus", LAB_X, NOVEMBER, END), 1e-6);
    let own = held(&sandbox, "cpus", "account = 'team-a' and cluster = 'nevada'", NOVEMBER, END);
    assert_near(&of(&balances(&sandbox, sheet, ""), "team-a")["used_hours"], own, 1e-6);
}

#[test]
fn a_drafted_sheet_gives_the_same_balances_and_is_never_overwritten() {
    for (recording, file) in [("budgets-26.05", "draft.csv"), ("monthly-26.05", "draft.xlsx")] {
        let sandbox = Recording::named(recording).imported();
        sandbox.write("sfair.toml", format!("budgets = '{file}'"));
        sandbox.run("shares").ok();
        sandbox.run("budgets").refused(&["cannot read", file]);
        sandbox.run(&format!("budgets --write-sheet {file}")).ok();
        let from_sheet = sandbox.rows("budgets");
        sandbox.write("sfair.toml", "");
        assert_eq!(from_sheet, sandbox.rows("budgets"));
        sandbox.run(&format!("budgets --write-sheet {file}")).refused(&["exists"]);
    }
}
