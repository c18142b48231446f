//! Closed months: what stays, what becomes a correction, and who is sent what.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use super::{HEADER, MARCH, alpine, assert_close, charged, cpu, sum};
use crate::support::{Sandbox, assert_near, number, project, row};

const CONFIG: &str = "budgets = 'sheet.csv'\n[statements]\nrates = 'rates.csv'\ncurrency = 'EUR'\n";
const BUDGET: &str = "robotics,cpu,9000,once,2026-03-20\n";

fn site(settings: &str) -> Sandbox {
    let sandbox = alpine().imported();
    sandbox.write("sfair.toml", format!("{CONFIG}{settings}"));
    sandbox.write("sheet.csv", format!("{HEADER}{BUDGET}"));
    sandbox.write("rates.csv", "tres,rate\ncpu,0.02\ngpu,1\n");
    sandbox
}

/// A job of 10 CPUs for 5 hours, which reaches the store after its month.
fn add_late_job(sandbox: &Sandbox, id: u32, day: &str) {
    let job = format!(
        "{id}|alpine|robotics|u09|batch|normal|{day}T01:00:00|{day}T01:00:00|{day}T06:00:00|COMPLETED|cpu=10,node=1"
    );
    sandbox.write(
        "late.psv",
        format!("JobID|Cluster|Account|User|Partition|QOS|Submit|Start|End|State|AllocTRES\n{job}\n"),
    );
    sandbox.run("import sacct late.psv --timezone Europe/Berlin --as-of 2026-06-02").ok();
}

#[test]
fn a_closed_month_stays_and_each_difference_is_corrected_once() {
    let sandbox = site("");
    let month = |month: &str| sandbox.rows(&format!("statement --month {month} --account robotics"));
    let printed =
        || ["table", "json"].map(|form| sandbox.run(&format!("statement --month 2026-03 --format {form}")).ok().stdout);
    let (open, used) = (month("2026-03"), charged("cpu", MARCH, |_| true));
    sandbox.run("statement --month 2026-03 --close").ok().notes(&["Closed 2026-03"]);
    let closed = printed();
    assert_eq!(month("2026-03"), open);
    assert!(month("2026-04").iter().all(|line| line["kind"] != "correction"));

    add_late_job(&sandbox, 9001, "2026-03-25");
    let april = month("2026-04");
    assert_near(&cpu(&april, "opening")["hours"], 9000.0 - used, 1e-9);
    assert_eq!(cpu(&april, "correction")["amount"], 1.0);
    assert_near(&cpu(&april, "correction")["hours"], -50.0, 1e-9);

    // Job 195 is refunded where it ran, 500 hours are granted back in March, and the rate goes up for all time.
    let job = charged("cpu", MARCH, |job| job["JobID"] == "195");
    sandbox.write("sheet.csv", format!("{HEADER}{BUDGET}robotics,,,,,,refund,195\nrobotics,cpu,500,once,2026-03-21\n"));
    sandbox.write("rates.csv", "tres,rate\ncpu,0.03\ngpu,1\n");
    let april = sandbox.rows("statement --month 2026-04 --close");
    let corrected = |column| sum(&april, column, &[("account", "robotics"), ("kind", "correction")]);
    assert_close(corrected("hours"), job + 500.0 - 50.0, 1e-6);
    assert_close(corrected("amount"), 0.03 * (used + 50.0 - job) - 0.02 * used, 0.005);
    let balance = &sandbox.rows("budgets --at 2026-05-01")[0]["remaining_hours"];
    assert_near(&row(&april, &[("account", "robotics"), ("kind", "closing")])["hours"], number(balance), 1e-6);
    assert!(month("2026-05").iter().all(|line| line["kind"] != "correction"));

    // Without a rate sheet, a late job costs what its month's rates were last said to be.
    add_late_job(&sandbox, 9002, "2026-03-26");
    sandbox.write("sfair.toml", "budgets = 'sheet.csv'");
    assert_eq!(cpu(&month("2026-05"), "correction")["amount"], 1.5);
    sandbox.write("sheet.csv", "not a sheet");
    assert_eq!(printed(), closed);
}

#[test]
fn months_close_when_finished_and_in_order_and_reopening_is_recorded() {
    let sandbox = site("");
    let run = |flags: &str| sandbox.run(&format!("statement --month 2026-{flags}"));
    run("04 --close").refused(&["2026-04 is unfinished", "7 April 2026"]);
    run("02 --close").refused(&["stored history", "20 March"]);
    run("03 --reopen").refused(&["not closed"]);
    run("03 --close").ok();
    add_late_job(&sandbox, 9001, "2026-03-25");
    run("05 --close").refused(&["the next is 2026-04"]);
    run("04 --close").ok();
    run("04 --close").ok().notes(&["is closed"]);
    run("03 --reopen").refused(&["reopen 2026-04 first"]);
    run("04 --reopen").ok();
    run("03 --reopen --reason 'a late job'").ok();
    let march = run("03 --account robotics --format json").ok().notes(&["reopened it"]).rows();
    assert_near(&cpu(&march, "closing")["hours"], 9000.0 - charged("cpu", MARCH, |_| true) - 50.0, 1e-9);
    let log = sandbox.rows("statement --log");
    assert_eq!(
        log.iter().map(|event| event["action"].clone()).collect::<Vec<_>>(),
        ["close", "close", "reopen", "reopen"]
    );
    assert_eq!([&log[3]["month"], &log[3]["reason"]], ["2026-03", "a late job"]);
}

#[test]
fn check_finds_a_closed_month_that_is_changed_or_gone() {
    let sandbox = site("");
    sandbox.run("statement --month 2026-03 --close").ok();
    for name in ["000001-2026-03.json.gz", "log.json"] {
        let path = format!("store/statements/alpine/{name}");
        let sound = std::fs::read(sandbox.path(&path)).unwrap();
        sandbox.run("check").ok();
        let mut changed = sound.clone();
        changed[sound.len() / 2] ^= 1;
        sandbox.write(&path, changed);
        sandbox.run("check").exits(1).says(&[name, "damaged", "backup"]);
        sandbox.run("statement --month 2026-03").refused(&["damaged"]);
        std::fs::remove_file(sandbox.path(&path)).unwrap();
        sandbox.run("check").exits(1).says(&[name, "missing"]);
        sandbox.write(&path, sound);
    }
}

#[test]
fn a_refund_that_comes_after_the_closing_keeps_its_job_and_its_reason() {
    let sandbox = site("");
    let closed = sandbox.run("statement --month 2026-03 --close").ok().says(&["statements, for", "EUR in all"]);
    assert!(closed.stdout.lines().count() < 5, "{}", closed.stdout);
    sandbox.write("sheet.csv", format!("{HEADER}{BUDGET}robotics,,,,,,refund,195,,,the file system was down\n"));
    add_late_job(&sandbox, 9001, "2026-03-25");
    let april = sandbox.rows("statement --month 2026-04 --close");
    let of = |job| row(&april, &[("account", "robotics"), ("kind", "correction"), ("tres", "cpu"), ("job_label", job)]);
    let hours = charged("cpu", MARCH, |job| job["JobID"] == "195");
    assert_eq!(of("195")["note"], "March 2026: refunded after closing; the file system was down");
    assert_near(&of("195")["hours"], hours, 1e-9);
    assert_near(&of("195")["amount"], -0.02 * hours, 0.005);
    assert_near(&of("")["hours"], -50.0, 1e-9);
    assert!(sandbox.rows("statement --month 2026-05").iter().all(|line| line["kind"] != "correction"));
}

#[test]
fn the_next_closing_compresses_a_month_of_format_1_and_leaves_what_it_says() {
    let sandbox = Sandbox::new();
    let copy = Command::new("cp").arg("-a").arg(project("tests/data/released/2/.")).arg(sandbox.path("")).status();
    assert!(copy.unwrap().success());
    let february = || sandbox.rows("statement --cluster elbe --month 2026-02");
    let (before, file) = (february(), sandbox.path("store/statements/elbe/000001-2026-02.json"));
    let payers = sandbox.rows("statement --cluster elbe --month 2026-02 --by account");
    assert_eq!(row(&payers, &[("account", "p-fusion")])["amount"], 30.64);

    let times = "2026-03-12T00:00:00|2026-03-12T00:00:00|2026-03-31T00:00:00";
    let job = format!("9001|elbe|p-idle|u01|batch|{times}|COMPLETED|cpu=1,node=1");
    sandbox
        .write("late.psv", format!("JobID|Cluster|Account|User|Partition|Submit|Start|End|State|AllocTRES\n{job}\n"));
    sandbox.run("import sacct late.psv --timezone Europe/Berlin --as-of 2026-04-02").ok();
    let quiet = "[cluster.elbe]\nno_jobs = [{ from = '2026-03-12', to = '2026-04-02' }]\n";
    sandbox.write("sfair.toml", format!("{}\n{quiet}", sandbox.read("sfair.toml")));
    sandbox.run("statement --cluster elbe --month 2026-03 --close").ok();
    assert!(!file.exists() && file.with_extension("json.gz").exists());
    assert_eq!(february(), before);
    sandbox.run("check").ok();

    // March's file no longer repeats what was billed for February, and a new price still reaches it.
    sandbox.write("rates.csv", "tres,rate\ncpu,0.04\n");
    let april = sandbox.rows("statement --cluster elbe --month 2026-04 --account p-fusion");
    assert_eq!(row(&april, &[("note", "February 2026: the rates have changed since closing")])["amount"], 30.64);
}

/// A site whose command adds a line to `told`, and fails for the account named in `down`.
fn with_contacts(settings: &str) -> Sandbox {
    let sandbox = site(&format!("contacts = 'contacts.csv'\non_statement = './hook'\n{settings}"));
    let lines = "#!/bin/sh\nread down < down\ntest -f \"$SFAIR_PAGE\" -a \"$down\" != \"$SFAIR_ACCOUNT\" &&\n\
                 echo \"$SFAIR_ACCOUNT $SFAIR_MONTH$SFAIR_THRESHOLD $SFAIR_CONTACTS\" >> told\n";
    std::fs::set_permissions(sandbox.write("hook", lines), PermissionsExt::from_mode(0o755)).unwrap();
    sandbox.write("contacts.csv", "Account;E-mail\nrobotics;Lead <a@example.org>, b@example.org\ncfd;c@example.org\n");
    sandbox.write("told", "");
    sandbox.write("down", "cfd\n");
    sandbox
}

const ROBOTICS: &str = "robotics 2026-03 a@example.org,b@example.org\n";

#[test]
fn each_account_is_sent_a_closed_month_once() {
    let sandbox = with_contacts("");
    let send = |flags: &str| sandbox.run(&format!("statement --month 2026-03 --out out --send {flags}"));
    send("--dry-run").ok().notes(&["robotics.html to a@example.org,b@example.org", "no address for engineering"]);
    send("").refused(&["only a closed month"]);
    assert_eq!(sandbox.read("told"), "");
    send("--close").refused(&["cfd's statement was not sent"]);
    sandbox.write("down", "\n");
    send("").ok().notes(&["Sent 1 statement", "1 statement had been sent before"]);
    assert_eq!(sandbox.read("told"), format!("{ROBOTICS}cfd 2026-03 c@example.org\n"));
    sandbox.write("contacts.csv", "account,email\nrobotix,a@example.org\ncfd,-oops@example.org\n");
    send("").refused(&["contacts.csv:2: unknown account", "contacts.csv:3: '-oops@example.org' is not"]);
}

#[test]
fn the_nightly_job_closes_a_month_that_is_due_and_priced() {
    let sandbox = with_contacts("out = 'months'\nclose_after_days = 7\n");
    let night = |flags: &str| sandbox.run(&format!("nightly --no-pull --out www {flags}"));
    assert!(!night("--dry-run").ok().stdout.contains("closed"), "the data ends six and a half days into April");
    let config = sandbox.read("sfair.toml").replace("= 7", "= 6");
    sandbox.write("sfair.toml", config + "[nightly]\non_threshold = './hook'\nthresholds = [10]\n");
    night("--dry-run").ok().says(&["2026-03 would be closed"]);
    sandbox.write("rates.csv", "tres,rate\ncpu,0.02\n");
    night("").refused(&["2026-03 was not closed", "no rate"]);
    assert_eq!(sandbox.read("told"), "robotics 10 a@example.org,b@example.org\n");
    sandbox.write("rates.csv", "tres,rate\ncpu,0.02\ngpu,1\n");
    night("").refused(&["cfd's statement was not sent"]).says(&["CLOSED 2026-03"]);
    sandbox.write("down", "\n");
    night("").ok().says(&["Sent 1 statement"]);
    assert!(sandbox.read("told").ends_with(&format!("{ROBOTICS}cfd 2026-03 c@example.org\n")));
    assert!(sandbox.read("months/2026-03/cfd.html").contains("Closed on"));
    sandbox.run("statement --month 2026-03 --reopen").ok();
    assert_eq!(night("").ok().stdout, "");
}
