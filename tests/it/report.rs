//! The report, in a real browser.

mod agreement;
mod leader;
mod overview;
mod period;
mod plots;
mod reading;

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Database, Ran, Recording, Sandbox, assert_near, number, row};

/// Opens each page at a phone's width, uses its first table, and writes down what it found.
const DRIVER: &str = r#"<body><script>
const seen = {};
const pages = PAGES;
for (const path of pages) {
  const frame = Object.assign(document.createElement("iframe"), { src: "report/" + path, width: 360, height: 700 });
  frame.onload = () => {
    const page = frame.contentDocument, all = selector => [...page.querySelectorAll(selector)];
    const found = seen[path] = {
      links: all("a:not(.save), [src]").map(link => link.href || link.src),
      fits: page.documentElement.scrollWidth <= 360,
      stamp: page.querySelector(".stamp").textContent,
      ids: all("[id]").map(part => part.id),
      text: page.querySelector("main").textContent,
      foreign: all("main b, main script, main img").length,
      charts: all("figure").length,
    };
    const grid = page.querySelector(".grid"), heading = [...grid?.querySelectorAll("th.n") ?? []].pop();
    if (heading) {
      const column = () => [...grid.querySelectorAll("tbody tr")].map(row => row.cells[heading.cellIndex].dataset.value).filter(Boolean).map(Number);
      found.orders = [1, 2].map(() => (heading.querySelector("button").click(), column()));
    }
    const filter = grid?.querySelector("input");
    if (filter) {
      filter.value = "IDLE-";
      filter.dispatchEvent(new Event("input"));
      found.filtered = [...grid.querySelectorAll("tbody tr")].filter(row => row.offsetParent).map(row => row.cells[0].textContent).sort();
    }
    if (Object.keys(seen).length === pages.length) document.title = "SEEN" + encodeURIComponent(JSON.stringify(seen)) + "SEEN";
  };
  document.body.append(frame);
}
</script>"#;

type Pages = serde_json::Map<String, Value>;

fn browse(sandbox: &Sandbox, folders: &[&str]) -> Pages {
    let pages = folders.iter().flat_map(|folder| {
        let names = sandbox
            .path("report")
            .join(folder)
            .read_dir()
            .unwrap()
            .map(|entry| entry.unwrap().file_name().into_string().unwrap());
        names.filter(|name| name.ends_with(".html")).map(move |name| format!("{folder}{name}"))
    });
    serde_json::from_value(in_browser(sandbox, &DRIVER.replace("PAGES", &json!(pages.collect::<Vec<_>>()).to_string())))
        .unwrap()
}

/// Opens a page that drives the report, and gives what that page writes into its title.
fn in_browser(sandbox: &Sandbox, driver: &str) -> Value {
    let driver = sandbox.write("driver.html", driver);
    let mut chromium = Command::new("chromium");
    chromium.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]);
    chromium
        .args([
            "--allow-file-access-from-files",
            "--enable-logging=stderr",
            "--virtual-time-budget=600000",
            "--dump-dom",
        ])
        .args((uzers::get_effective_uid() == 0).then_some("--no-sandbox"));
    let ran = Ran::from(
        chromium
            .arg(format!("--user-data-dir={}", sandbox.path("profile").display()))
            .arg(driver)
            .output()
            .expect("chromium, which tests/run installs"),
    )
    .ok();
    assert!(!ran.stderr.contains(":CONSOLE"), "{}", ran.stderr);
    let seen = percent_encoding::percent_decode_str(ran.stdout.split("SEEN").nth(1).unwrap()).decode_utf8().unwrap();
    serde_json::from_str(&seen).unwrap()
}

/// Every page fits a phone, holds no one's markup, and links only to what is in the report.
fn assert_sound(sandbox: &Sandbox, pages: &Pages) {
    for (path, page) in pages {
        assert!(page["fits"] == true && page["foreign"] == 0, "{path}");
        for link in page["links"].as_array().unwrap() {
            let url = url::Url::parse(link.as_str().unwrap()).unwrap();
            let file = url.to_file_path().unwrap_or_else(|()| panic!("{path} needs the network for {link}"));
            let target = file.strip_prefix(sandbox.path("report")).ok().filter(|_| file.is_file());
            let target = target.unwrap_or_else(|| panic!("{path} links to {link}")).to_str().unwrap();
            let has_id = |id| pages[target]["ids"].as_array().unwrap().contains(&json!(id));
            assert!(url.fragment().is_none_or(has_id), "{path} links to {link}");
        }
    }
}

fn data(sandbox: &Sandbox, name: &str) -> Vec<Value> {
    serde_json::from_str(&sandbox.read(&format!("report/data/{name}.json"))).unwrap()
}

#[test]
fn pages_work_in_a_browser_and_names_stay_text() {
    const HOSTILE: &str = "=1+1<b>\"x\"</b>/../&<script>throw 1</script>";
    let recording = Recording::named("fairtree-26.05");
    let (database, sandbox) = (Database::of(&recording, recording.last()), Sandbox::new());
    database.sql(&format!(
        "update alpine_assoc_table set acct = '{HOSTILE}', grp_tres_mins = if(user = '', '1=60000', '') where acct = 'guests';
         update alpine_job_table set account = '{HOSTILE}' where account = 'guests';
         update alpine_assoc_table set user = '<img src=x>' where user = 'u13';
         insert into alpine_assoc_table (creation_time, id_parent, acct, parent_acct) select 1, 1, concat('spare', seq), 'root' from seq_1_to_3"
    ));
    sandbox.run(&format!("nightly --out out --db '{}' {}", database.url(), recording.flags(recording.last()))).ok();
    let metrics = std::fs::File::open(sandbox.path("out/sfair.prom")).unwrap();
    Ran::from(Command::new("promtool").args(["check", "metrics"]).stdin(metrics).output().unwrap()).ok();
    sandbox.run("report --out report").ok();

    let pages = browse(&sandbox, &["", "accounts/"]);
    assert_sound(&sandbox, &pages);
    assert_eq!(pages.keys().filter(|path| path.starts_with("accounts/")).count(), 14);
    for page in pages.values() {
        assert!(
            ["7 April 2026 12:00 CEST", "fair-tree", "days before this page was made"]
                .iter()
                .all(|word| page["stamp"].as_str().unwrap().contains(word))
        );
    }
    let front = &pages["index.html"];
    assert!(front["text"].as_str().unwrap().contains(HOSTILE) && front["charts"] == 6);
    assert_eq!(front["filtered"], json!(["idle-a", "idle-b"]));
    let [falling, rising]: [Vec<f64>; 2] = serde_json::from_value(pages["usage.html"]["orders"].clone()).unwrap();
    assert!(
        rising.len() == 14 && rising.is_sorted() && rising[0] < rising[13] && falling.iter().eq(rising.iter().rev())
    );

    let names = [
        "science",
        "physics",
        "biology",
        "genomics",
        "engineering",
        "cfd",
        "robotics",
        "passthrough",
        "idle-a",
        "idle-b",
    ];
    for own in names {
        let page = sandbox.read(&format!("report/accounts/{own}.html"));
        let below: &[&str] = match own {
            "science" => &["physics", "biology"],
            "biology" => &["genomics"],
            "engineering" => &["cfd", "passthrough"],
            "passthrough" => &["robotics"],
            _ => &[],
        };
        for name in names {
            assert_eq!(page.contains(name), name == own || below.contains(&name), "{name} on the page of {own}");
        }
    }
    let robotics = pages["accounts/robotics.html"]["text"].as_str().unwrap();
    assert!(
        ["Where do we stand in the queue?", "Which level holds us back?", "u09", "array 192"]
            .iter()
            .all(|words| robotics.contains(words)),
        "{robotics}"
    );

    use calamine::{Data, Reader};
    let mut workbook: calamine::Xlsx<_> = calamine::open_workbook(sandbox.path("report/data/readable.xlsx")).unwrap();
    assert!(
        workbook.worksheet_range("Accounts").unwrap().cells().any(|(_, _, cell)| *cell == Data::String(HOSTILE.into()))
    );
    assert!(workbook.worksheet_formula("Accounts").unwrap().is_empty());
    assert!(sandbox.read("report/data/accounts.csv").contains("\n\"'=1+1<b>"));
}

#[test]
fn a_page_does_not_name_the_account_whose_budget_caps_it() {
    let sandbox = Recording::named("budgets-26.05").imported();
    for at in ["2026-11-05", "2026-11-08"] {
        sandbox.run(&format!("report --out report --at {at}")).ok();
        let page = sandbox.read("report/accounts/team-b.html");
        assert!(page.contains("an account above") && !page.contains("students") && !page.contains("team-a"), "{page}");
    }
}

#[test]
fn the_reports_numbers_are_those_of_the_commands() {
    let sandbox = Recording::named("monthly-26.05").imported();
    sandbox.run("report --out report").ok();
    let data = |name: &str| data(&sandbox, name);
    let on_the_third = |formula| {
        row(
            &data("factors_by_day"),
            &[("account", "p-climate"), ("formula", formula), ("time", "2026-03-03T12:00:00+01:00")],
        )["lowest"]
            .clone()
    };
    assert_near(&on_the_third("budget"), 0.75, 1e-12);
    assert_near(&on_the_third("slurm"), 0.0, 0.005);
    for account in sandbox
        .rows("compare --formulas slurm,capacity")
        .iter()
        .filter(|row| row["user"] == "" && row["account"] != "root")
    {
        let ours = row(&data("accounts"), &[("account", account["account"].as_str().unwrap())]).clone();
        ["slurm", "capacity"]
            .iter()
            .for_each(|formula| assert_near(&ours[formula], account[formula].as_f64().unwrap(), 1e-9));
    }
    // Shares are in proportion to budgets here, so the two formulas give the same order.
    let places = sandbox.rows("backtest --formulas slurm --from 2026-03-12T12:00 --to 2026-03-13");
    let expected = number(&row(&places, &[("user", "u03")])["place"]);
    for column in ["slurm_place", "budget_place"] {
        assert_near(&row(&data("formulas"), &[("account", "p-fusion")])[column], expected, 1e-12);
    }
    let waits = sandbox.duckdb(
        "select account, count(*) as runs, quantile_disc(epoch(start) - epoch(eligible), 0.9) as p90 from jobs where start is distinct from \"end\" and start is not null group by all",
    );
    for expected in &waits {
        let ours = row(&data("waiting"), &[("account", expected["account"].as_str().unwrap())]).clone();
        assert_eq!((&ours["runs"], ours["p90_wait_seconds"].as_f64()), (&expected["runs"], expected["p90"].as_f64()));
    }
}

#[test]
fn guarantees_are_shown_and_changes_listed_with_their_authors() {
    let sandbox = Recording::named("churn-22.05").imported();
    sandbox.write("sfair.toml", "[cluster.tundra]\nguarantees = { a = 2 }");
    sandbox.run("report --out report").ok();
    assert!(sandbox.read("report/index.html").contains("Were guarantees kept?"));
    assert_eq!(sandbox.read("report/data/guarantees.csv"), sandbox.run("guarantees --format csv").ok().stdout);
    let expected = "time,dated,actor,account,user,partition,qos,field,before,after,cluster
2026-06-06T09:01:30+00:00,Slurm's log,root,,,,rush,UsageFactor,2,3,tundra
2026-06-05T09:01:30+00:00,Slurm's log,root,b2,u06,,,Status,active,deleted,tundra
2026-06-04T09:01:30+00:00,Slurm's log,root,b1,,,,Shares,1,3,tundra
";
    assert_eq!(sandbox.read("report/data/changes.csv"), expected);
}

#[test]
fn the_rest_of_a_resized_job_did_not_wait() {
    let sandbox = Sandbox::new();
    let jobs = "JobID|Account|User|State|Submit|Start|End|NCPUS
1|phys|ann|RESIZING|2026-03-02T08:00:00|2026-03-02T09:00:00|2026-03-02T10:00:00|8
1|phys|ann|COMPLETED|2026-03-02T10:00:00|2026-03-02T10:00:00|2026-03-02T11:00:00|4";
    sandbox.write("jobs", jobs);
    sandbox.run("import sacct jobs").ok();
    sandbox.run("report --out report").ok();
    let waits: Value = serde_json::from_str(&sandbox.read("report/data/waiting.json")).unwrap();
    assert_eq!([&waits[0]["runs"], &waits[0]["median_wait_seconds"]], [1, 3600]);
}

#[test]
fn a_report_leaves_nothing_of_the_one_before() {
    let sandbox = Recording::named("churn-22.05").imported();
    sandbox.write("report/data/mine.csv", "not sfair's");
    let kept = |flags: &str| {
        sandbox.run(&format!("report --out report {flags}")).ok();
        ["changes.html", "data/changes.csv", "data/mine.csv"].map(|file| sandbox.path("report").join(file).exists())
    };
    // The first change was on 4 June.
    assert_eq!([kept(""), kept("--at 2026-06-02")], [[true; 3], [false, false, true]]);
}

#[test]
fn a_file_in_place_of_a_folder_is_named() {
    let sandbox = Recording::named("churn-22.05").imported();
    sandbox.write("taken", "mine");
    for command in [
        "report --out taken",
        "report --out taken/in",
        "nightly --no-pull --out taken",
        "man --out taken",
        "demo taken",
    ] {
        sandbox.run(command).refused(&["taken is a file, not a folder", "hint: name a folder"]);
    }
    assert_eq!(sandbox.read("taken"), "mine");
}

#[test]
fn formulas_that_differ_only_in_scale_are_not_said_to_differ() {
    let sandbox = Recording::named("monthly-26.05").imported();
    sandbox.write("sfair.toml", "[formulas]\nhalf = 'CASE WHEN depth = 0 THEN 0.5 ELSE classic / 2 END'");
    sandbox.run("report --out report --formulas half").ok();
    assert!(sandbox.read("report/formulas.html").contains("puts the accounts in the same order"));
    assert!(!sandbox.read("report/formulas.html").contains("Under half"));
}
