//! Statements, against the jobs that `sacct` listed and against `budgets`.

mod closing;

use std::collections::BTreeMap;

use chrono::NaiveDateTime;
use chrono_tz::Europe::Berlin;
use serde_json::Value;

use crate::support::{Recording, Sandbox, assert_near, number, psv, row};

const HEADER: &str = "account,tres,hours,period,from,until,kind,job,carry_over,carry_overspend,note\n";
const MARCH: (&str, &str) = ("2026-03-01T00:00:00", "2026-04-01T00:00:00");
const APRIL: (&str, &str) = ("2026-04-01T00:00:00", "2026-04-07T12:00:00");

type Job = BTreeMap<String, String>;

/// It has usage factors, typed GPUs, arrays, a suspension and a deep tree, from 20 March to 7 April.
fn alpine() -> Recording {
    Recording::named("fairtree-26.05")
}

/// The hours of `tres` that robotics' jobs were charged in a window, from what `sacct` printed.
fn charged(tres: &str, (from, to): (&str, &str), is_wanted: impl Fn(&Job) -> bool) -> f64 {
    let recording = alpine();
    let time = |text: &str| Some(text.parse::<NaiveDateTime>().ok()?.and_local_timezone(Berlin).unwrap().timestamp());
    let (from, to, mut hours) = (time(from).unwrap(), time(to).unwrap(), 0.0);
    let jobs = psv(&std::fs::read_to_string(recording.file(recording.last(), "sacct.psv")).unwrap());
    for job in jobs.iter().filter(|job| job["Account"] == "robotics" && is_wanted(job)) {
        let Some(start) = time(&job["Start"]) else { continue };
        let seconds = (time(&job["End"]).unwrap_or(to).min(to) - start.max(from)).max(0);
        let count = job["AllocTRES"].split(',').find_map(|entry| entry.strip_prefix(tres)?.strip_prefix('='));
        let count: f64 = count.map_or(0.0, |count| count.trim_end_matches('M').parse().unwrap());
        let factor = BTreeMap::from([("normal", 1.0), ("high", 2.0), ("low", 0.5), ("free", 0.0)])[job["QOS"].as_str()];
        hours += count * factor * seconds as f64 / 3600.0;
    }
    hours
}

fn sum(rows: &[Value], column: &str, values: &[(&str, &str)]) -> f64 {
    let wanted = rows.iter().filter(|row| values.iter().all(|(column, value)| row[column] == *value));
    wanted.filter_map(|row| row[column].as_f64()).sum()
}

fn cpu<'a>(rows: &'a [Value], kind: &str) -> &'a Value {
    row(rows, &[("tres", "cpu"), ("kind", kind)])
}

#[track_caller]
fn assert_close(ours: f64, expected: f64, tolerance: f64) {
    assert_near(&ours.into(), expected, tolerance);
}

#[test]
fn usage_is_charged_as_slurm_charges_it_and_priced_by_the_most_specific_rate() {
    let sandbox = alpine().imported();
    sandbox.write(
        "rates.csv",
        "tres,rate,partition,qos,account,from\ncpu,0.01\ncpu,0.02,batch\ncpu,0.05,batch,,,2026-03-30\n\
         gpu,9\ngpu:a100,1.5\nmem,0.004,,,engineering\n",
    );
    let rows = sandbox.rows("statement --month 2026-03 --account robotics --rates rates.csv");
    let is_batch = |job: &Job| job["Partition"] == "batch" && job["QOS"] == "normal";
    let cut = "2026-03-30T00:00:00";
    for (window, rate) in [((MARCH.0, cut), 0.02), ((cut, MARCH.1), 0.05)] {
        let lines: Vec<Value> = rows.iter().filter(|row| row["rate"] == rate).cloned().collect();
        let (line, hours) = (row(&lines, &[("qos", "normal")]), charged("cpu", window, is_batch));
        assert_near(&line["hours"], -hours, 1e-9);
        assert_eq!(line["amount"], (100.0 * hours * rate).round() / 100.0);
    }
    let free = row(&rows, &[("tres", "cpu"), ("partition", "gpu"), ("qos", "free")]);
    assert!(number(&free["held_hours"]) > 38.0 && free["hours"] == 0.0 && free["amount"] == 0.0);
    let amount = |tres| sum(&rows, "amount", &[("tres", tres)]);
    assert_close(amount("gres/gpu:a100"), 1.5 * charged("gres/gpu", MARCH, |_| true), 0.015);
    assert_eq!(amount("gres/gpu"), 0.0, "a typed GPU is billed once");
    assert_close(amount("mem"), 0.004 * charged("mem", MARCH, |_| true) / 1024.0, 0.04);

    let all = sandbox.rows("statement --month 2026-03 --rates rates.csv");
    let [hours, amounts] = ["hours", "amount"].map(|column| {
        ["engineering", "passthrough", "cfd"].map(|account| sum(&all, column, &[("account", account), ("tres", "cpu")]))
    });
    assert_close(hours[0], hours[1] + hours[2], 1e-6);
    assert_close(amounts[0], amounts[1] + amounts[2], 0.05);
    assert_eq!(sum(&all, "own_amount", &[("account", "engineering")]), 0.0);
}

#[test]
fn hours_held_lead_to_hours_charged_in_the_statement_and_in_sql() {
    let sandbox = alpine().imported();
    let (flags, expected) = ("--month 2026-04 --account robotics", charged("cpu", APRIL, |_| true));
    let rows = sandbox.rows(&format!("statement {flags}"));
    let total = |column| sum(&rows, column, &[("tres", "cpu")]);
    assert_close(
        total("held_hours"),
        number(&sandbox.rows(&format!("usage {flags}"))[0]["cpu_seconds"]) / 3600.0,
        1e-9,
    );
    // sacct shows job 214, of 10 CPUs, as suspended for 03:06:54.
    assert_close(total("suspended_hours"), 10.0 * 11_214.0 / 3600.0, 1e-9);
    assert_close(total("charged_hours"), expected, 1e-9);
    let words = ["unfinished", "suspended time adds 31 and usage factors take off", "Who used it", "u09"];
    sandbox.run(&format!("statement {flags}")).ok().says(&words).notes(&words[..1]);
    sandbox.run(&format!("statement {flags} --by job")).ok().says(&["214"]);
    let users = sandbox.rows(&format!("statement {flags} --by user"));
    let own = charged("cpu", APRIL, |job| job["User"] == "u10");
    assert_near(&row(&users, &[("user", "u10")])["charged_cpu_hours"], own, 1e-9);
    for table in ["runs", "usage"] {
        let sql = format!("query 'SELECT sum(charged_cpu_seconds) / 3600 AS h FROM {table}' {flags}");
        assert_near(&sandbox.rows(&sql)[0]["h"], expected, 1e-9);
    }
    sandbox.write("sfair.toml", "budgets = 'sheet.csv'");
    sandbox.write("sheet.csv", "account,hours\nrobotics,5000\ncfd,10\n");
    let rows = sandbox.rows("query 'SELECT * FROM budgets WHERE is_current' --account robotics");
    assert_near(&row(&rows, &[])["remaining_hours"], 5000.0 - expected, 1e-9);
}

#[test]
fn usage_without_a_rate_is_listed_and_never_priced_at_nothing() {
    let sandbox = alpine().imported();
    sandbox.write("rates.csv", "tres,rate,partition\ncpu,0.02,batch\ncpu,1,bach\n");
    let ran = sandbox.run("statement --month 2026-03 --account robotics --rates rates.csv --format json").ok();
    let rows = ran.notes(&["no rate", "cpu in partition gpu", "unknown partition 'bach'", "no currency"]).rows();
    for tres in ["cpu", "gres/gpu"] {
        let line = row(&rows, &[("tres", tres), ("partition", "gpu"), ("qos", "normal")]);
        assert!(number(&line["hours"]) < 0.0 && line["amount"].is_null() && line["note"] == "no rate");
    }
}

#[test]
fn a_refund_lowers_the_use_where_it_is_dated_and_buys_no_priority() {
    let sandbox = alpine().imported();
    sandbox.write("sfair.toml", "budgets = 'sheet.csv'\n[statements]\nrates = 'rates.csv'");
    sandbox.write("rates.csv", "tres,rate,from\ncpu,0.1\ncpu,7,2026-04-01\ngpu,1\n");
    let rows = "robotics,cpu,5000,month\nengineering,cpu,90000,once,,,grant\n\
                robotics,,,,,,refund,192,,,bad GPU\nengineering,,,,2026-04-02,,refund,195\nrobotics,,100,,,,refund,104\n";
    sandbox.write("sheet.csv", format!("{HEADER}{rows}"));
    let of = |id: &'static str| move |job: &Job| job["JobID"].split('_').next() == Some(id);
    let [array, wide] = ["192", "195"].map(|id| charged("cpu", MARCH, of(id)));
    let march = sandbox.rows("statement --month 2026-03 --account robotics");
    let line = row(&march, &[("tres", "cpu"), ("job_label", "192"), ("kind", "refund"), ("note", "bad GPU")]);
    assert_near(&line["hours"], array, 1e-9);
    assert_near(&line["amount"], -0.1 * array, 0.005);
    assert_close(sum(&march, "hours", &[("tres", "gres/gpu"), ("kind", "refund")]), array / 7.0, 1e-9);
    assert_near(&row(&march, &[("job_label", "104")])["hours"], 100.0, 1e-9);
    let april = sandbox.rows("statement --month 2026-04 --account robotics");
    assert_eq!([&cpu(&april, "refund")["date"], &cpu(&april, "refund")["job_label"]], ["2026-04-02", "195"]);
    assert_near(&cpu(&april, "refund")["amount"], -0.1 * wide, 0.005);
    let balances = sandbox.rows("budgets");
    let (robotics, new_use) = (row(&balances, &[("account", "robotics")]), charged("cpu", APRIL, |_| true));
    assert_near(&robotics["used_hours"], new_use - wide, 1e-9);
    assert_near(&robotics["pace_hours_per_day"], new_use / 6.5, 1e-9);
    let plan = "plan priority --formula budget --default 0.5 --boost 1 --out a.plan";
    sandbox.run(plan).ok().says(&["No account has bought hours left"]);
    sandbox.write("sheet.csv", format!("{HEADER}{rows}robotics,cpu,1,,2026-04-01,,purchase\n"));
    sandbox.run(&plan.replace("a.plan", "b.plan")).ok().says(&["for bought hours: robotics."]);
}

#[test]
fn a_run_that_a_node_failure_ended_is_refunded_by_rule_and_only_once() {
    let sandbox = Recording::named("storm-22.05").imported();
    let used = |rows: &str| {
        sandbox.write("sheet.csv", format!("{HEADER}ice,cpu,9000,once\n{rows}"));
        number(&sandbox.rows("budgets --budgets sheet.csv")[0]["used_hours"])
    };
    // sacct has job 10 on 20 CPUs for 01:29:59, and then NODE_FAIL.
    let (whole, lost) = (used(""), 20.0 * 5399.0 / 3600.0);
    sandbox.write("sfair.toml", "[statements]\nrefund_node_failures = true");
    assert_close(used(""), whole - lost, 1e-9);
    let rows = sandbox.rows("statement --month 2026-07 --account ice --budgets sheet.csv");
    assert_near(&row(&rows, &[("job_label", "10"), ("note", "a node failed")])["hours"], lost, 1e-9);
    assert_close(used("ice,,,,,,refund,10\n"), whole - lost, 1e-9);
}

#[test]
fn a_refund_is_of_every_run_of_its_job_and_of_no_other_job_with_that_id() {
    let sandbox = Sandbox::new();
    let run = |day: &str, state: &str, cpus: u32| {
        format!("7|c|lab|ann|batch|{day}T01:00:00|{day}T01:00:00|{day}T02:00:00|{state}|cpu={cpus}\n")
    };
    let runs = [run("2026-01-05", "REQUEUED", 1), run("2026-01-08", "COMPLETED", 2), run("2026-03-02", "COMPLETED", 4)];
    sandbox.write(
        "jobs.psv",
        format!("JobID|Cluster|Account|User|Partition|Submit|Start|End|State|AllocTRES\n{}", runs.concat()),
    );
    sandbox.run("import sacct jobs.psv --timezone UTC --as-of 2026-04-01").ok();
    let statement = |from: &str| {
        sandbox.write("sheet.csv", format!("account,hours,from,kind,job\nlab,,{from},refund,7.0\n"));
        sandbox.run("statement --from 2026-01-01 --budgets sheet.csv --format json")
    };
    statement("").refused(&["sheet.csv:2: several jobs have had the id 7"]);
    for (from, hours) in [("2026-02-01", 3.0), ("2026-03-02", 4.0)] {
        assert_eq!(cpu(&statement(from).ok().rows(), "refund")["hours"], hours);
    }
}

#[test]
fn a_month_keeps_what_it_left_up_to_the_cap_and_an_overspend_only_if_asked() {
    let (sandbox, used) = (alpine().imported(), charged("cpu", MARCH, |_| true));
    let cases = [
        ("5000,month,2026-03-01,,,,300", 5000.0, 300.0),
        ("5000,month,2026-03-01,,,,10%", 5000.0, 500.0),
        ("5000,month,,,,,all", 5000.0, 5000.0 - used),
        ("1000,month,2026-03-01,,,,300", 1000.0, 0.0),
        ("1000,month,2026-03-01,,,,300,200", 1000.0, -200.0),
    ];
    for (cells, hours, carried) in cases {
        sandbox.write("sheet.csv", format!("{HEADER}robotics,cpu,{cells}\n"));
        assert_near(&sandbox.rows("budgets --budgets sheet.csv")[0]["budget_hours"], hours + carried, 1e-9);
        let rows = sandbox.rows("statement --month 2026-04 --account robotics --budgets sheet.csv");
        assert_near(&cpu(&rows, "opening")["hours"], hours - used, 1e-9);
        assert_near(&cpu(&rows, "expiry")["hours"], used - hours, 1e-9);
        assert_close(sum(&rows, "hours", &[("kind", "carry-over")]), carried, 1e-9);
    }
    sandbox.write("sheet.csv", format!("{HEADER}robotics,cpu,5000,month,2026-01-01,,,,300\n"));
    assert_eq!(sandbox.rows("budgets --budgets sheet.csv")[0]["status"], "unknown", "January is not in the store");
}

/// A budget for each account, of rows of every kind, dated from the 1st to the 12th of July.
fn random_sheet(random: &mut fastrand::Rng, accounts: &[String], jobs: &[Job]) -> String {
    let mut sheet = HEADER.to_owned();
    let date = |random: &mut fastrand::Rng, least: u8| format!("2026-07-{:02}", random.u8(least..=12));
    for account in accounts {
        let mut day = 0;
        for _ in 0..random.usize(..3) {
            day += random.u8(1..=4);
            let hours = random.choice(["40", "300", "2500", "10%"]).unwrap();
            let period = random.choice(["day", "3d", "week", "month"]).unwrap();
            let [keep, owe] = [(); 2].map(|()| random.choice(["", "", "25", "50%", "all"]).unwrap());
            let until = if random.u8(..5) == 0 { date(random, day + 1) } else { String::new() };
            sheet += &format!("{account},cpu,{hours},{period},2026-07-{day:02},{until},,,{keep},{owe}\n");
        }
        for _ in 0..random.usize(..4) {
            let (day, hours) = (random.u8(1..=10), random.choice([-50, 100, 900]).unwrap());
            let until = if random.bool() { date(random, day + 1) } else { String::new() };
            let kind = random.choice(["", "grant", "purchase"]).unwrap();
            sheet += &format!("{account},cpu,{hours},once,2026-07-{day:02},{until},{kind}\n");
        }
        if random.u8(..5) == 0 {
            sheet += &format!("{account},cpu,500,opening,{}\n", date(random, 1));
        }
    }
    let mut ran: Vec<&Job> =
        jobs.iter().filter(|job| job["State"] == "COMPLETED" && job["JobID"] == job["JobIDRaw"]).collect();
    random.shuffle(&mut ran);
    for job in &ran[..12] {
        let from = if random.bool() { date(random, 1) } else { String::new() };
        sheet += &format!("root,,,,{from},,refund,{}\n", job["JobID"]);
    }
    sheet
}

#[test]
fn lines_add_up_to_the_balance_of_budgets_and_each_statement_opens_where_the_last_closed() {
    // An account moves to another parent on 5 July.
    let recording = Recording::named("storm-22.05");
    let sandbox = recording.imported();
    let jobs = psv(&std::fs::read_to_string(recording.file(recording.last(), "sacct.psv")).unwrap());
    let accounts = sandbox.rows("shares").into_iter().filter(|row| row["user"] == "");
    let accounts: Vec<String> = accounts.map(|row| row["account"].as_str().unwrap().into()).collect();
    let (mut kinds, mut compared) = (std::collections::BTreeSet::new(), 0);
    for seed in 0..std::env::var("SFAIR_SEEDS").map_or(12, |seeds| seeds.parse().unwrap()) {
        let mut random = fastrand::Rng::with_seed(seed);
        let sheet = random_sheet(&mut random, &accounts, &jobs);
        sandbox.write("sheet.csv", &sheet);
        let [first, second] = [1..=5, 6..=12].map(|days| format!("2026-07-{:02}", random.u8(days)));
        let cuts = ["2026-07-01".into(), format!("{first}T13:00"), second, "2026-07-13T12:00".into()];
        let mut closed = BTreeMap::<String, Value>::new();
        for (from, to) in cuts.iter().zip(&cuts[1..]) {
            let mut rows = sandbox.rows(&format!("statement --budgets sheet.csv --from {from} --to {to}"));
            rows.retain(|row| row["tres"] == "cpu");
            // At midnight, `budgets` has already moved on to the day's grants and expiries.
            let balances = to.contains('T').then(|| sandbox.rows(&format!("budgets --budgets sheet.csv --at {to}")));
            for lines in
                rows.chunk_by(|a, b| a["account"] == b["account"]).filter(|lines| lines[0]["kind"] == "opening")
            {
                let (account, (closing, before)) = (lines[0]["account"].as_str().unwrap(), lines.split_last().unwrap());
                let is_same = |a: &Value, b: &Value| {
                    a == b || a.as_f64().zip(b.as_f64()).is_some_and(|(a, b)| (a - b).abs() < 1e-6)
                };
                let context = || format!("seed {seed}, {account} from {from}:\n{sheet}{lines:#?}");
                assert!(is_same(&lines[0]["hours"], closed.get(account).unwrap_or(&0.0.into())), "{}", context());
                if before.iter().all(|line| line["hours"].is_number()) && closing["hours"].is_number() {
                    assert!(is_same(&closing["hours"], &sum(before, "hours", &[]).into()), "{}", context());
                }
                if let Some(balances) = &balances {
                    let balance = &row(balances, &[("account", account)])["remaining_hours"];
                    assert!(is_same(&closing["hours"], balance), "{balance} in {}", context());
                    compared += usize::from(balance.is_number());
                }
                closed.insert(account.into(), closing["hours"].clone());
                kinds.extend(lines.iter().map(|line| line["kind"].to_string()));
            }
        }
    }
    assert!(kinds.len() == 9 && compared > 60, "{kinds:?} {compared}");
}

#[test]
fn the_faults_of_both_sheets_are_reported_in_one_run_each_with_its_row() {
    let sandbox = alpine().imported();
    let rows = "robotics,,,,,,refund,99999\ncfd,,,,,,refund,195\nrobotics,,,,,,refund,192\nrobotics,,,,,,refund,192_2\n\
                robotics,,5000,,,,refund,104\nrobotics,,,,,,refund\ncfd,cpu,10,once,,,,,5\ncfd,cpu,10,,,,gift,,-5\n";
    sandbox.write("sheet.csv", format!("{HEADER}{rows}"));
    let rates = "tres,rate,partition,qos,account\ncpu,1,batch\ncpu,2,,high\ngpu,-1\nmem,1\nmem,2\ncpu,1,,,robotic\n";
    sandbox.write("rates.csv", rates);
    sandbox.run("statement --month 2026-03 --budgets sheet.csv --rates rates.csv").refused(&[
        "sheet.csv:2: unknown job 99999",
        "sheet.csv:3: job 195 was charged to robotics, not to cfd",
        "sheet.csv:5: job 192_2 is refunded twice: also on line 4",
        "sheet.csv:6: job 104 was charged only 358.4 hours",
        "sheet.csv:7: a refund names no job",
        "sheet.csv:8: only a period that recurs can carry",
        "sheet.csv:9: kind: 'gift'",
        "sheet.csv:9: carry_over cannot be negative",
        "rates.csv:3: this rate ties with that on line 2",
        "rates.csv:4: the rate -1 is negative",
        "rates.csv:6: this rate ties with that on line 5",
        "rates.csv:7: unknown account 'robotic'",
    ]);
    sandbox.run("statement --month 2026-05").refused(&["ends on 7 April 2026"]);
    sandbox.run("statement --account robotix").refused(&["unknown account", "robotics"]);
}

#[test]
fn a_leaders_page_names_only_the_accounts_below_it_and_keeps_text_as_text() {
    let sandbox = alpine().imported();
    let note = "=cmd()<script>alert(1)</script>";
    sandbox.write(
        "sheet.csv",
        format!("{HEADER}engineering,cpu,9000,,2026-03-21,,purchase,,,,{note}\ncfd,cpu,10,month\n"),
    );
    sandbox.run("statement --month 2026-03 --budgets sheet.csv --out out --xlsx all.xlsx").ok().says(&["Wrote"]);
    let accounts = ["science", "physics", "biology", "genomics", "engineering", "passthrough", "robotics", "cfd"];
    for (account, extension) in accounts.iter().flat_map(|account| [(account, "html"), (account, "csv")]) {
        let text = sandbox.read(&format!("out/{account}.{extension}"));
        let below: &[&str] = match (*account, extension) {
            ("science", "html") => &["physics", "biology"],
            ("biology", "html") => &["genomics"],
            ("engineering", "html") => &["passthrough", "cfd"],
            ("passthrough", "html") => &["robotics"],
            _ => &[],
        };
        let named: Vec<&str> = accounts.into_iter().filter(|other| other != account && text.contains(other)).collect();
        assert!(text.contains(account) && named == below, "{account}.{extension} names {named:?}");
    }
    assert!(sandbox.read("out/engineering.csv").contains(",'=cmd()"));
    sandbox.run("report --out report --budgets sheet.csv --at 2026-03-31").ok();
    for page in ["out/engineering.html", "report/accounts/engineering.html"].map(|path| sandbox.read(path)) {
        assert!(page.contains("=cmd()") && !page.contains("<script>alert") && page.contains("9,000.00"));
    }
    use calamine::Reader;
    let mut book: calamine::Xlsx<_> = calamine::open_workbook(sandbox.path("all.xlsx")).unwrap();
    let cells = book.worksheet_range("statements").unwrap();
    let purchase = cells.rows().find(|row| row[2] == "purchase").unwrap();
    assert!(purchase[6] == 9000.0 && purchase[10] == note);
}

#[test]
fn a_shared_budget_counts_both_clusters_and_each_bills_its_own_jobs() {
    let sandbox = alpine().imported();
    for other in ["monthly-26.05", "churn-26.05"].map(Recording::named) {
        other.import_into(&sandbox, other.last());
    }
    sandbox.write(
        "sheet.csv",
        "account,hours,period,from,cluster,kind,job\nroot,90000,once,2026-03-20,alpine elbe\np-climate,,,,,refund,78\n",
    );
    sandbox.write("rates.csv", "tres,rate,cluster\nbilling,0.01,alpine\ncpu,2,elbe\n");
    let ran =
        sandbox.run("statement --month 2026-03 --budgets sheet.csv --rates rates.csv --out out --format json").ok();
    let rows = ran.notes(&["nothing on tundra"]).rows();
    assert!(rows.iter().all(|row| row["note"] != "no rate") && sandbox.path("out/elbe/p-climate.csv").exists());
    // sacct has jobs 78 and 98 at 1,800 and 128 CPU-hours. alpine has a job 78 too, of another account.
    assert_eq!(sum(&rows, "amount", &[("account", "p-climate")]), 256.0);

    sandbox.write("sheet.csv", "account,hours,period,cluster\nroot,90000,once,alpine elbe\n");
    let rows =
        sandbox.rows("statement --from 2026-02-01 --to 2026-04-01 --budgets sheet.csv --cluster alpine --account root");
    let elbe = number(&sandbox.rows("usage --by cluster --cluster elbe")[0]["cpu_seconds"]) / 3600.0;
    assert_close(sum(&rows, "hours", &[("note", "on elbe")]), -elbe, 1e-6);
    assert_close(sum(&rows, "hours", &[("tres", "cpu")]), 2.0 * number(&cpu(&rows, "closing")["hours"]), 1e-6);
}

#[test]
fn budgets_are_narrowed_by_account_or_user_and_say_when_a_parent_is_the_cause() {
    let sandbox = Recording::named("budgets-26.05").imported();
    let accounts = |flags: &str| -> Vec<Value> {
        sandbox.rows(&format!("budgets {flags}")).iter().map(|row| row["account"].clone()).collect()
    };
    assert_eq!(accounts("--user u03"), ["students", "team-b"]);
    assert_eq!(accounts("--account Team-C"), ["students", "team-c"]);
    assert_eq!(accounts("--account students").len(), 4);
    assert!(accounts("--user u05").is_empty());
    sandbox.run("budgets --user u3").refused(&["unknown user", "u03"]);
    let words = ["capped by students, which is 284 over", "only because the budget of students"];
    sandbox.run("budgets --account team-b").ok().says(&words);
}

#[test]
fn each_payer_has_one_row_and_the_amounts_add_up_to_the_whole_bill() {
    let sandbox = alpine().imported();
    sandbox.write("sfair.toml", "[statements]\nrates = 'rates.csv'\ncurrency = 'EUR'\ncontacts = 'contacts.csv'");
    sandbox.write("rates.csv", "tres,rate\ncpu,0.02\ngpu,1\n");
    sandbox.write("contacts.csv", "account,email,cost centre,start\nrobotics,a@example.org,=4711,May\n");
    let rows = sandbox.rows("statement --month 2026-03 --by account");
    let [cpus, gpus] = ["cpu", "gres/gpu"].map(|tres| charged(tres, MARCH, |_| true));
    let robotics = row(&rows, &[("account", "robotics"), ("cost centre", "=4711"), ("currency", "EUR")]);
    assert_near(&robotics["amount"], 0.02 * cpus + gpus, 0.05);
    assert_near(&robotics["charged_cpu_hours"], cpus, 1e-6);
    assert!(rows.iter().all(|row| row["account"] != "engineering"), "a faculty without jobs of its own pays nothing");
    let sql = "SELECT sum(0.02 * charged_cpu_seconds + charged_gpu_seconds) / 3600 AS bill FROM usage";
    let bill = number(&sandbox.rows(&format!("query '{sql}' --month 2026-03"))[0]["bill"]);
    assert_close(sum(&rows, "amount", &[]), bill, 0.5);

    let faculty = sandbox.rows("statement --month 2026-03 --by account --account engineering");
    assert!(faculty.contains(robotics) && faculty.len() < rows.len());
    let total = format!("Total: {:.2} EUR", sum(&faculty, "amount", &[]));
    sandbox.run("statement --month 2026-03 --by account --account engineering").ok().says(&[&total]);
    sandbox.run("statement --month 2026-03 --account engineering").ok().says(&["Amount (EUR)", "By account:", "cfd"]);
    sandbox.run("statement --month 2026-03 --close").ok();
    assert_eq!(sandbox.rows("statement --month 2026-03 --by account"), rows);
}

#[test]
fn a_rate_for_a_type_that_no_job_has_and_a_refund_that_lapses_get_a_word() {
    let sandbox = Sandbox::new();
    let times = "2026-03-10T00:00:00|2026-03-10T00:00:00|2026-03-10T10:00:00";
    let job = format!("1|c|lab|ann|batch|{times}|COMPLETED|cpu=4,gres/gpu:1g.10gb=4,gres/gpu=4");
    sandbox
        .write("jobs.psv", format!("JobID|Cluster|Account|User|Partition|Submit|Start|End|State|AllocTRES\n{job}\n"));
    sandbox.run("import sacct jobs.psv --timezone UTC --as-of 2026-04-02").ok();
    let stderr = |flag: &str, sheet: &str| {
        sandbox.write("s.csv", sheet);
        sandbox.run(&format!("statement --month 2026-04 {flag} s.csv")).ok().stderr
    };
    let misspelt = stderr("--rates", "tres,rate\ncpu,0\ngpu,1\ngpu:1g.10g,0.2\n");
    assert!(misspelt.contains("'gres/gpu:1g.10g', which no job has had; the nearest names are gres/gpu:1g.10gb"));
    assert!(!stderr("--rates", "tres,rate\ncpu,0\ngpu:1g.10gb,0.2\n").contains("no job has had"));
    assert!(stderr("--budgets", "account,tres,hours\nlab,gpu:1g.10g,5\n").contains("which no job has had"));
    for (carry, from, lapses) in [("", "", true), ("all", "", false), ("", "2026-04-01", false)] {
        let sheet = format!("account,hours,carry_over,kind,job,from\nlab,100,{carry}\nlab,,,refund,1,{from}\n");
        assert_eq!(stderr("--budgets", &sheet).contains("s.csv:3: the refund of job 1 has no date"), lapses, "{sheet}");
    }
}
