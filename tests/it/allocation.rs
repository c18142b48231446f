//! Stages, several budgets for one account, a site's own unit and the price of a job, on jobs that can be added up by hand.

use serde_json::{Value, json};

use crate::support::{Sandbox, assert_near, number, row};

const TREE: &str = "Cluster - 'c':QOS='normal,high'\nParent - 'root'\nAccount - 'faculty'\nParent - 'faculty'\n\
    Account - 'lab'\nAccount - 'other'\nParent - 'lab'\nUser - 'ann':DefaultAccount='lab'\nUser - 'bob':DefaultAccount='lab'\n\
    Parent - 'other'\nUser - 'cy':DefaultAccount='other'\n";
const CONF: &str = "ClusterName=c\nPriorityType=priority/multifactor\nPriorityWeightFairshare=1000\n\
    AccountingStorageEnforce=limits\nNodeName=n[1-8] CPUs=64 RealMemory=256000\n\
    PartitionName=batch Nodes=ALL Default=YES\nPartitionName=gpu Nodes=ALL\n";
pub const STAGES: &str = "[[stage]]\nname = 'low'\nat = 100\nbudgets = ['month']\nfactor = 0.01\nmax_jobs = 3\n\
    [[stage]]\nname = 'stopped'\nat = 300\nbudgets = ['month']\nstop = true\n";
const SU: &str = "[charges]\nsu = \"nodes * GREATEST(hours, 0.25) * CASE WHEN partition = 'gpu' THEN 2 ELSE 1 END\"\n";

/// In March, lab is charged 40 CPU-hours for ann, 40 for her in `high`, and 50 for bob on `gpu`. Job 7 still runs.
const JOBS: [&str; 7] = [
    "1 lab ann batch normal 02-01T00:00:00 02-01T10:00:00 1 1",
    "2 lab ann batch normal 02-28T22:00:00 03-01T10:00:00 4 1",
    "3 lab ann batch high 03-02T00:00:00 03-02T10:00:00 2 1",
    "4 lab bob gpu normal 03-03T00:00:00 03-03T05:00:00 10 2",
    "5 other cy gpu normal 03-04T00:00:00 03-04T00:05:00 12 4",
    "6 other cy batch normal 03-05T00:00:00 03-05T00:00:00 1 1",
    "7 other cy batch normal 03-09T22:00:00 - 3 1",
];

pub fn site(config: &str, sheet: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let mut text = "JobID|Account|User|Partition|QOS|Submit|Start|End|Timelimit|State|AllocTRES\n".to_owned();
    for job in JOBS {
        let [id, account, user, partition, qos, start, end, cpus, nodes] = job.split(' ').collect::<Vec<_>>()[..]
        else {
            panic!("{job}")
        };
        let end = if end == "-" { "Unknown|12:00:00|RUNNING".into() } else { format!("2026-{end}|12:00:00|COMPLETED") };
        text += &format!(
            "{id}|{account}|{user}|{partition}|{qos}|2026-{start}|2026-{start}|{end}|cpu={cpus},node={nodes}\n"
        );
    }
    let qos = "Name|Priority|UsageFactor\nnormal|0|1.0\nhigh|0|2.0\n";
    for (name, content) in [("tree.cfg", TREE), ("slurm.conf", CONF), ("qos.psv", qos), ("jobs.psv", &text)] {
        sandbox.write(name, content);
    }
    let flags = "--slurm-conf slurm.conf --timezone UTC";
    sandbox.run(&format!("import sacctmgr tree.cfg qos.psv {flags} --as-of 2026-02-01")).ok();
    sandbox.run(&format!("import sacct jobs.psv {flags} --as-of 2026-03-10")).ok();
    sandbox.write("sfair.toml", format!("budgets = 'b.csv'\n{config}"));
    sandbox.write("b.csv", format!("account,budget,user,partition,qos,tres,hours,period,from,kind,job\n{sheet}"));
    sandbox
}

fn columns(row: &Value, names: &str) -> Value {
    names.split(' ').map(|name| row[name].clone()).collect()
}

const MONTH_AND_AWARD: &str =
    "lab,month,,,,,100,month\nlab,award,,,,,1000,once,2026-02-01\nlab,Award,,,,,200,once,2026-03-01\n";

#[test]
fn a_soft_month_beside_a_hard_award_is_named_everywhere_and_caps_the_factor() {
    let formula = "[formulas]\nmine = \"CASE WHEN stage = 'low' THEN -remaining_hours / own_hours ELSE 1 END\"\n";
    let sandbox = site(&format!("{STAGES}{formula}"), MONTH_AND_AWARD);
    let rows = sandbox.rows("budgets");
    let names = "used_hours remaining_hours available_hours stage next_stage hours_to_next_stage";
    assert_eq!(
        columns(row(&rows, &[("budget", "month")]), names),
        json!([130.0, -30.0, -30.0, "low", "stopped", 170.0])
    );
    assert_eq!(columns(row(&rows, &[("budget", "award")]), names), json!([148.0, 1052.0, 170.0, "", "", null]));

    let words = [
        "in the stage 'low', in which the priority factor is at most 0.01 and at most 3 jobs may run at once",
        "After 170 more CPU-hours comes the stage 'stopped', in which no job may start",
    ];
    for command in ["budgets", "me --user ann", "explain ann", "explain ann --formula budget"] {
        let ran = sandbox.run(command).ok().says(&words);
        assert!(!ran.stdout.contains("not stopp"), "{}", ran.stdout);
    }
    let factor = |formula: &str| {
        let rows = sandbox.rows(&format!("shares --formula {formula}"));
        number(&row(&rows, &[("user", "ann")])["fairshare"])
    };
    assert_eq!(["budget", "budget-exp", "mine"].map(factor), [0.01, 0.01, 0.3]);
    sandbox.run("nightly --no-pull --out www").ok();
    let metrics = sandbox.read("www/sfair.prom");
    let labels = r#"cluster="c",account="lab",tres="cpu",budget="month""#;
    assert!(metrics.contains(&format!("sfair_budget_stage{{{labels},stage=\"low\"}} 1\n")), "{metrics}");
    assert!(metrics.contains(&format!("sfair_budget_next_stage_seconds{{{labels},next_stage=\"stopped\"}} 612000\n")));

    // A top-up lifts the stage.
    sandbox.write("b.csv", sandbox.read("b.csv") + "lab,month,,,,,40,once,2026-03-09\n");
    assert_eq!(
        columns(row(&sandbox.rows("budgets"), &[("budget", "month")]), "stage hours_to_next_stage"),
        json!(["", 10.0])
    );
    sandbox.write("b.csv", sandbox.read("b.csv").replace("lab,month", "lab,mnoth"));
    sandbox.run("budgets").refused(&["b.csv:2", "a budget named 'month', and this is 'mnoth'"]);
}

#[test]
fn a_stage_of_a_fund_caps_the_factors_below_it() {
    let sandbox = site(STAGES, "faculty,month,,,,,100,month\nother,,,,,,1000,month\n");
    assert_eq!(row(&sandbox.rows("shares --formula budget"), &[("user", "cy")])["fairshare"], 0.01);
    // The fund has used 130 + 1 + 6, and stops at 300.
    assert_eq!(
        columns(row(&sandbox.rows("budgets"), &[("account", "other")]), "available_hours limited_by"),
        json!([163.0, "faculty"])
    );
}

const NARROWED: &str = "lab,,,,,,500,month\nlab,,Ann,,,,60,month\nfaculty,,,gpu,,,70,month\nlab,,,,high,,90,month\n";

#[test]
fn a_budget_for_a_user_a_partition_or_a_qos_counts_only_their_runs_and_bills_nothing_twice() {
    let sandbox = site("[statements]\nrates = 'r.csv'\n", NARROWED);
    sandbox.write("r.csv", "tres,rate\ncpu,1\n");
    let used = || {
        let rows = sandbox.rows("budgets");
        [("user", "ann"), ("partition", "gpu"), ("qos", "high")].map(|only| number(&row(&rows, &[only])["used_hours"]))
    };
    assert_eq!(used(), [80.0, 51.0, 40.0]);
    let lines = sandbox.rows("statement --account lab");
    assert_eq!(row(&lines, &[("user", "ann"), ("kind", "closing")])["hours"], -20.0);
    assert_eq!(row(&lines, &[("budget_qos", "high"), ("kind", "closing")])["hours"], 50.0);
    assert_eq!(lines.iter().filter_map(|line| line["amount"].as_f64()).sum::<f64>(), 130.0);

    let shares = sandbox.rows("shares --formula budget");
    assert_near(&row(&shares, &[("user", "ann")])["fairshare"], 1.0 - 80.0 / 60.0 / 2.0, 1e-9);
    assert_near(&row(&shares, &[("user", "bob")])["fairshare"], 1.0 - 130.0 / 500.0 / 2.0, 1e-9);
    sandbox.run("me --user ann").ok().says(&["Budget of lab (user ann): 80 of 60"]);
    assert!(!sandbox.run("me --user bob").ok().stdout.contains("user ann"));

    sandbox.run("budgets --ondemand ood.json").ok();
    let file: Value = serde_json::from_str(&sandbox.read("ood.json")).unwrap();
    let balances =
        json!([{"user": "ann", "project": "lab", "value": -20}, {"user": "bob", "project": "lab", "value": 370}]);
    let config = json!({"unit": "CPU-hour", "project_type": "project"});
    assert_eq!(file, json!({"version": 1, "timestamp": 1_773_100_800, "config": config, "balances": balances}));
    sandbox.write("sfair.toml", sandbox.read("sfair.toml") + "[nightly]\nondemand = 'night.json'\n");
    sandbox.run("nightly --no-pull --out www").ok();
    assert_eq!(sandbox.read("night.json"), sandbox.read("ood.json"));

    sandbox.write("b.csv", sandbox.read("b.csv") + "lab,,,,,,,,2026-03-09,refund,3\n");
    assert_eq!(used(), [40.0, 51.0, 0.0]);
    sandbox.write("b.csv", sandbox.read("b.csv").replace("lab,,Ann", "lab,,cy"));
    sandbox.run("budgets").ok().notes(&["lab has a budget for cy, who has no association in it"]);
    sandbox.write("b.csv", sandbox.read("b.csv") + "lab,,anne,gpus,hi,,1,month\n");
    sandbox.run("budgets").refused(&["b.csv:7: unknown user 'anne'", "unknown partition 'gpus'", "unknown qos 'hi'"]);
}

const IN_SU: &str = "lab,,,,,su,100,month\nother,,,,,SU,50,month\n";

#[test]
fn a_unit_is_charged_for_the_whole_run_and_spread_over_it_whatever_the_usage_factor() {
    let sandbox = site(&format!("{SU}[statements]\nrates = 'r.csv'\n"), IN_SU);
    sandbox.write("r.csv", "tres,rate\nsu,0.5\n");
    // Ten of job 2's twelve hours fall in March. Jobs 5 and 6 pay the least charge, and job 7 has run for two hours.
    let expected = [10.0 + 10.0 + 20.0, 2.0 + 0.25 + 2.0];
    let of = |command: &str, column: &str| {
        let rows = sandbox.rows(command);
        ["lab", "other"].map(|account| number(&row(&rows, &[("account", account)])[column]))
    };
    assert_eq!(of("budgets", "used_hours"), expected);
    assert_eq!(of("usage --month 2026-03 --by account --tres su", "su_seconds"), expected.map(|su| 3600.0 * su));
    assert_eq!(of("statement --by account", "charged_su_hours"), expected);
    assert_eq!(of("statement --by account", "amount"), [20.0, 2.13]);
    sandbox.write("b.csv", sandbox.read("b.csv") + "lab,,,,,su,5,,,refund,4\nother,,,,,,,,,refund,6\n");
    assert_eq!(of("budgets", "used_hours"), [35.0, 4.0]);
}

#[test]
fn a_faulty_unit_stops_only_what_rests_on_it_and_names_a_run() {
    let sandbox = site("", IN_SU);
    for (expression, cause) in [
        ("CASE WHEN user <> 'bob' THEN hours END", "no number for job 4"),
        ("11 - cpus", "a negative number, -1, for job 5"),
        ("hours / gpus", "no number for job"),
        ("cores * hours", "unknown column 'cores'"),
        ("hours *", "does not parse"),
        ("state", "no number"),
        ("MAX(hours)", "other runs"),
    ] {
        sandbox.write("sfair.toml", format!("budgets = 'b.csv'\n[charges]\nsu = \"{expression}\""));
        for command in ["budgets", "statement", "usage --tres su"] {
            sandbox.run(command).refused(&["the charge 'su'", cause]);
        }
        sandbox.run("usage").ok();
    }
    sandbox.write("sfair.toml", "[charges]\ngpu = 'hours'");
    sandbox.run("usage").refused(&["cannot be named 'gpu'"]);
}

#[test]
fn a_closed_month_keeps_the_expression_that_it_was_closed_with() {
    let config = "[statements]\nrates = 'r.csv'\n";
    let sandbox = site(&format!("{SU}{config}"), "lab,,,,,su,1000,once,2026-02-01\n");
    sandbox.write("r.csv", "tres,rate\nsu,1\n");
    sandbox.run("statement --month 2026-02 --close").ok();
    sandbox.write("sfair.toml", format!("budgets = 'b.csv'\n[charges]\nsu = '10 * hours'\n{config}"));
    let march = sandbox.rows("statement --account lab");
    assert!(march.iter().all(|line| line["kind"] != "correction"), "{march:?}");
    assert_near(&row(&march, &[("kind", "closing")])["hours"], 1000.0 - 12.0 - 250.0, 1e-9);
    assert_near(&sandbox.rows("budgets")[0]["used_hours"], 12.0 + 250.0, 1e-9);
    // Nor is February given back when the site drops the unit.
    sandbox.write("sfair.toml", config);
    sandbox.write("r.csv", "tres,rate\ncpu,0\n");
    assert!(sandbox.rows("statement").iter().all(|line| line["amount"].as_f64().unwrap_or(0.0) == 0.0));
}

#[test]
fn fits_gives_the_price_at_the_time_limit_and_what_the_running_jobs_leave() {
    let sheet = "other,month,,,,,100,month\nother,,,,,su,50,month\nlab,,,,,,1,month\nother,,,gpu,,,5,month\n";
    let sandbox = site(&format!("{STAGES}{SU}[statements]\nrates = 'r.csv'\ncurrency = 'EUR'\n"), sheet);
    sandbox.write("r.csv", "tres,rate\ncpu,0.05\n");
    // Job 7 has 3 CPUs on one node for ten more hours.
    let job = "fits --user cy --cpus 8 --time 5:00:00 --qos high";
    let ran = sandbox.run(job).ok().says(&[
        "At its time limit of 5 hours, it would be charged 80 CPU-hours and 5 su, which costs 4.00 EUR.",
        "Budget of other (month): 93 CPU-hours left now, and 17 CPU-hours over after this job, and after the 30 that",
        "That is in the stage 'low'",
        "Budget of other: 46 su left now, and 31 su left after this job",
    ]);
    assert!(!ran.stdout.contains("Budget of lab") && !ran.stdout.contains("partition gpu"), "{}", ran.stdout);
    assert_eq!(columns(&sandbox.rows(job)[0], "charged_hours amount hours_left_after"), json!([80.0, 4.0, -17.0]));
}

#[test]
fn every_ledger_of_a_random_sheet_adds_up_to_its_balance_and_the_bill_stays_the_same() {
    let sandbox = site(&format!("{STAGES}{SU}[statements]\nrates = 'r.csv'\n"), "");
    sandbox.write("r.csv", "tres,rate\ncpu,1\nsu,100\n");
    let (mut random, mut ledgers) = (fastrand::Rng::with_seed(27), 0);
    for _ in 0..8 {
        let mut sheet = "account,budget,user,partition,qos,tres,hours,period,from,carry_over,kind,job\n".to_owned();
        for day in 1..=12 {
            let choices: [&[&str]; 7] = [
                &["lab", "faculty", "other"],
                &["", "month"],
                &["", "", "ann", "cy"],
                &["", "", "gpu"],
                &["", "", "high"],
                &["cpu", "su"],
                &["30,once,DATE,", "20,week,DATE,all", "5,day,DATE,50%", "70,month,DATE,"],
            ];
            let cells = choices.map(|choices| choices[random.usize(..choices.len())]).join(",");
            sheet += &format!("{}\n", cells.replace("DATE", &format!("2026-02-{:02}", 15 + day)));
        }
        sandbox.write("b.csv", sheet.clone() + "lab,,,,,,,,2026-03-08,,refund,4\n");
        let lines = sandbox.rows("statement --month 2026-03");
        for balance in sandbox.rows("budgets") {
            let key = columns(&balance, "account tres budget user partition qos");
            let is_own = |line: &&Value| columns(line, "account tres budget user budget_partition budget_qos") == key;
            let hours: Vec<f64> = lines.iter().filter(is_own).map(|line| number(&line["hours"])).collect();
            let (closing, others) = hours.split_last().unwrap();
            assert_near(&balance["remaining_hours"], *closing, 1e-9);
            assert!((others.iter().sum::<f64>() - closing).abs() < 1e-9, "{key} of\n{sheet}");
            ledgers += 1;
        }
        // Without job 4, March has 80 + 1 + 6 CPU-hours, and 20 + 4.25 units.
        let bill: f64 = lines.iter().filter_map(|line| line["own_amount"].as_f64()).sum();
        assert_near(&bill.into(), 87.0 + 2425.0, 1e-6);
    }
    assert!(ledgers > 70, "{ledgers}");
}
