//! A leader's page, the money of a period, and the pages that are sent on their own, as a phone shows them.

use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use super::data;
use super::reading::drive;
use crate::allocation::{STAGES, site};
use crate::support::{Recording, Sandbox, assert_near, row};

/// The words of an account's page, without its markup.
fn words(sandbox: &Sandbox, account: &str) -> String {
    let page = sandbox.read(&format!("report/accounts/{account}.html"));
    let main = page.split("<main>").nth(1).unwrap().split("</main>").next().unwrap();
    let text = regex::Regex::new("<[^>]*>").unwrap().replace_all(main, " ").replace("&#39;", "'");
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_says(text: &str, expected: &[&str]) {
    for words in expected {
        assert!(text.contains(words), "'{words}' is not in: {text}");
    }
}

#[test]
fn an_account_without_hours_is_told_that_slurm_does_not_hold_it() {
    let sandbox = Recording::named("budgets-26.05").imported();
    sandbox.run("report --out report").ok();
    // sshare has 102,208 CPU-minutes for the account above, against a limit of 300,000.
    let expected = [
        "Slurm is not holding your jobs, but you have no hours to spend",
        "No CPU-hours are left of the budget of an account above you",
        "whoever leads the account above you",
        "At most 5,000 CPU-hours used, for all its jobs together 1,703 CPU-hours",
    ];
    let text = words(&sandbox, "team-b");
    assert_says(&text, &expected);
    assert!(!text.contains("gres/") && !text.contains("-00:00"), "{text}");
    assert_says(&words(&sandbox, "exploratory"), &["Yes: Slurm is not holding your jobs"]);
}

#[test]
fn a_monthly_budget_says_so_and_how_to_make_it_last() {
    let sandbox = Recording::named("monthly-26.05").imported();
    sandbox.run("report --out report").ok();
    // sshare has 115,680 of 216,000 minutes after 11.5 days. 19.5 days are left, less the hour that the clocks skip.
    let expected = [
        "1,672 CPU-hours are left; at the recent pace they last until 22 March 2026",
        "Of the 3,600 CPU-hours in your budget, 1,928 have been used since 1 March 2026.",
        "It is renewed every month, next on 1 April 2026.",
        "use at most 86 CPU-hours a day. You have lately used 168.",
    ];
    assert_says(&words(&sandbox, "p-climate"), &expected);
    sandbox.run("me --user u01").ok().says(&["1,672 left. It is renewed every month, next on 1 April 2026."]);
}

#[test]
fn a_page_says_no_exactly_where_fits_does() {
    for (limit, answer, is_held) in [
        ("GrpTRESMins=cpu=60", "No: Slurm is holding your jobs", true),
        ("GrpJobs=0", "No: Slurm is holding your jobs", true),
        ("GrpTRESMins=gres/gpu=0", "In part: Slurm is holding some of your jobs", false),
        ("GrpTRESMins=cpu=6000000", "Yes: Slurm is not holding your jobs", false),
    ] {
        let sandbox = site("", "lab,,,,,cpu,1000,month,,,\n");
        let tree = sandbox.read("tree.cfg").replace("Account - 'faculty'", &format!("Account - 'faculty':{limit}"));
        sandbox.write("tree.cfg", tree);
        sandbox.run("import sacctmgr tree.cfg qos.psv --slurm-conf slurm.conf --timezone UTC --as-of 2026-03-10").ok();
        sandbox.run("report --out report").ok();
        let text = words(&sandbox, "lab");
        assert_says(&text, &[answer]);
        assert!(!text.contains("faculty") && text.contains("raise the limit") != answer.starts_with("Yes"), "{text}");
        assert_eq!(sandbox.run("me --user ann").ok().stdout.contains("Slurm is holding"), is_held, "{limit}");
        let fits = sandbox.run("fits --user ann --cpus 1 --time 1");
        assert_eq!(fits.stdout.starts_with("This job waits") || fits.code == Some(1), is_held, "{limit}: {fits:?}");
    }
}

#[test]
fn a_page_names_the_stage_and_each_budget_that_the_account_draws_on() {
    let sheet = "lab,month,,,,cpu,100,month,2026-03-01,,\nlab,,ann,,,cpu,500,month,,,\nfaculty,,,,,cpu,9000,4 weeks,2026-03-01,,\n";
    let sandbox = site(STAGES, sheet);
    sandbox.run("report --out report").ok();
    // lab has been charged 130 hours in March, and is stopped at 300.
    let expected = [
        "your budget (month) is in the stage 'low', in which the priority factor is at most 0.01",
        "30 CPU-hours are overdrawn; the next period begins on 1 April 2026",
        "After 170 more CPU-hours comes the stage 'stopped'",
        "CPU-hours available (user ann)",
    ];
    assert_says(&words(&sandbox, "lab"), &expected);
    sandbox.run("me --user bob").ok().says(&["stage 'low', in which the priority factor is at most 0.01", expected[2]]);
    sandbox.run("me --user bob --short").ok().says(&["lab: 30 CPU-hours over budget (stage 'low')"]);
    assert_says(&words(&sandbox, "other"), &["your jobs draw on the budget of an account above you", "every 28 days"]);
}

/// February is closed at 0.10 for a CPU-hour, and the rate is then doubled from March.
fn priced() -> Sandbox {
    let sandbox = site("[statements]\nrates = 'rates.csv'\ncurrency = 'EUR'\n", "lab,,,,,cpu,1000,month,,,\n");
    sandbox.write("rates.csv", "tres,rate,from\ncpu,0.1,\ncpu,0.2,2026-03-01\n");
    sandbox.run("statement --month 2026-02 --close").ok();
    sandbox
}

#[test]
fn a_periods_money_adds_up_and_is_closed_to_others() {
    let sandbox = priced();
    let report = "report --out report --from 2026-01-01 --to 2027-01-01";
    sandbox.run(report).ok();
    // 18 hours in February. In March, lab has 130, and the other account 7.
    let months: Vec<_> =
        data(&sandbox, "money_by_month").iter().map(|it| format!("{} {}", it["state"], it["amount"])).collect();
    assert_eq!(months, ["\"closed\" 1.8", "\"open\" 27.4"]);
    let accounts = data(&sandbox, "money_by_account");
    assert_near(&row(&accounts, &[("account", "lab")])["amount"], 27.8, 1e-9);
    assert_near(&row(&accounts, &[("account", "faculty")])["amount_with_those_below"], 29.2, 1e-9);
    assert!(sandbox.read("report/money.html").contains("29.20 EUR"));
    for file in ["money.html", "data/money_by_month.csv", "data/money_by_account.json"] {
        assert_eq!(sandbox.path("report").join(file).metadata().unwrap().permissions().mode() & 0o077, 0, "{file}");
    }
    let workbook: calamine::Xlsx<_> = calamine::open_workbook(sandbox.path("report/data/readable.xlsx")).unwrap();
    assert!(calamine::Reader::sheet_names(&workbook).iter().all(|name| !name.starts_with("Money")));
    assert!(
        ["index.html", "period.html", "accounts/lab.html"]
            .iter()
            .all(|page| !sandbox.read(&format!("report/{page}")).contains("EUR"))
    );

    sandbox.write("rates.csv", "tres,rate\ncpu,dear\n");
    sandbox.run(report).ok().notes(&["the period's money is left out", "rates.csv"]);
    assert!(!sandbox.path("report/data/money_by_month.csv").exists());
}

#[test]
fn on_a_phone_no_figure_of_a_page_that_is_sent_is_off_the_screen() {
    let sandbox = priced();
    sandbox.write("b.csv", sandbox.read("b.csv") + "lab,,,,,,,,,refund,1\n");
    sandbox.run("report --out report").ok();
    sandbox.run("statement --month 2026-03 --out report/march").ok();
    let busy = Recording::named("busy-22.05").imported();
    let sweep = sandbox.path("report/sweep.html");
    busy.run(&format!("simulate --set PriorityWeightAge=0,100000 --repeats 0 --out '{}'", sweep.display())).ok();
    let script = r#"
        const seen = {};
        for (const path of ["accounts/lab.html", "accounts/faculty.html", "march/lab.html", "march/faculty.html", "sweep.html"]) {
          const cells = [...(await open(path)).querySelectorAll(".grid td")];
          seen[path] = [cells.length, cells.filter(cell => cell.getBoundingClientRect().right > 360).map(cell => cell.textContent)];
        }
        return seen;"#;
    for (path, seen) in drive(&sandbox, script).as_object().unwrap() {
        assert!(seen[0].as_u64() > Some(5) && seen[1] == Value::Array(Vec::new()), "{path}: {seen}");
    }
}

#[test]
fn the_page_of_a_closed_month_has_its_refund_its_total_and_a_facultys_projects() {
    let sandbox = priced();
    sandbox.write("b.csv", sandbox.read("b.csv") + "lab,,,,,,,,,refund,1\n");
    sandbox.run("statement --month 2026-02 --reopen").ok();
    sandbox.run("statement --month 2026-02 --close --out report/accounts").ok();
    // Job 1 held one CPU for ten hours, and job 2 four for two, at 0.10.
    let lab = words(&sandbox, "lab");
    assert_says(
        &lab,
        &["lab owes 0.80 EUR, and has 992 CPU-hours left", "refund: job 1", "10.00 -1.00", "Total: 0.80 EUR"],
    );
    assert!(sandbox.read("report/accounts/lab.html").contains("Closed on"));
    assert_says(&words(&sandbox, "faculty"), &["faculty owes 0.80 EUR", "1 account below faculty"]);
}

#[test]
fn the_page_of_a_poor_replay_warns_before_it_answers() {
    // These jobs waited ten hours on an empty cluster, for a reason that is not on record.
    let sandbox = site("", "lab,,,,,cpu,1000,month,,,\n");
    let job = |id| {
        format!("{id}|lab|ann|batch|normal|2026-03-06T00:00:00|2026-03-06T10:00:00|2026-03-06T11:00:00|cpu=1,node=1\n")
    };
    let jobs: String = (100..120).map(job).collect();
    sandbox.write("late.psv", format!("JobID|Account|User|Partition|QOS|Submit|Start|End|AllocTRES\n{jobs}"));
    sandbox.run("import sacct late.psv").ok();
    sandbox.run("simulate --set PriorityWeightAge=0,100000 --repeats 0 --out report/accounts/poor.html").ok();
    let text = words(&sandbox, "poor");
    assert!(text.starts_with("Can we trust it? Do not rely on these figures"), "{text}");
    assert_eq!(text.matches("Who would wait longer?").count(), 2, "{text}");
}
