//! The administrator's pages: formulas, utilisation after a purge, findings, series and several clusters.

use serde_json::json;

use super::data;
use super::reading::drive;
use crate::compare::sized_from;
use crate::support::{Recording, Sandbox, assert_near, number, row};

#[test]
fn formulas_that_keep_the_order_still_show_their_factors() {
    let sandbox = Recording::named("monthly-26.05").imported();
    sandbox.run("report --out report --at 2026-03-03T12:00").ok();
    let page = sandbox.read("report/index.html");
    // Half of the budget is used: 1 - 0.5 squared.
    assert!(page.contains("Slurm gives p-climate 0.000, where budget would give 0.750"), "{page}");
    assert!(page.contains("the same order") && !page.contains("Nowhere"));
}

#[test]
fn after_a_purge_of_events_the_known_part_has_a_utilisation_and_the_config_can_give_the_rest() {
    let whole = Recording::named("fairtree-26.05").imported();
    let held = |from: &str| {
        let [from, to] = [from, "2026-03-31"].map(|day| format!("epoch(timezone('Europe/Berlin', timestamp '{day}'))"));
        let sql = format!(
            "select sum(cpus * greatest(0, least(coalesce(epoch(\"end\"), 4e9), {to}) - greatest(epoch(start), {from})))
                    / (160 * ({to} - {from})) * 100 as percent from jobs where start is not null"
        );
        number(&whole.duckdb(&sql)[0]["percent"])
    };
    let purged = sized_from("fairtree-26.05", "2026-03-28T00:00:00+01:00");
    let report = "report --out report --from 2026-03-26 --to 2026-03-31 --by month";
    purged.run(report).ok();
    let period = data(&purged, "period");
    assert!(period[0]["cpu_utilisation_percent"].is_null());
    assert_near(&period[0]["known_part_cpu_percent"], held("2026-03-28"), 1e-9);
    assert!(purged.read("report/period.html").contains("only from 28 March 2026 to 30 March 2026"));

    purged.write("sfair.toml", "[cluster.alpine]\nsizes = [{ from = 2020-01-01, tres = 'cpu=160,gres/gpu=4' }]");
    purged.run(report).ok();
    let period = data(&purged, "period");
    assert_near(&period[0]["cpu_utilisation_percent"], held("2026-03-26"), 1e-9);
    assert!(period[0]["known_part_cpu_percent"].is_null());
    purged.write("sfair.toml", "[cluster.alpine]\nsizes = [{ from = 2020-01-01, tres = '160' }]");
    purged.run(report).refused(&["[cluster.alpine]", "'160' is not a cluster's size"]);
}

/// Two clusters. On `wide`, project N has one job of N CPUs for an hour, and a budget of half an hour.
fn two_clusters() -> Sandbox {
    let sandbox = Recording::named("churn-22.05").imported();
    let job = |id| {
        format!(
            "{id}|wide|proj{id}|user{id}|COMPLETED|2026-06-01T00:00:00|2026-06-02T09:00:00|2026-06-02T10:00:00|{id}\n"
        )
    };
    let jobs: String = (1..=14).map(job).collect();
    sandbox.write("jobs", format!("JobID|Cluster|Account|User|State|Submit|Start|End|NCPUS\n{jobs}"));
    sandbox.run("import sacct jobs").ok();
    let sheet: String = (1..=14).map(|id| format!("wide,proj{id},0.5,month\n")).collect();
    sandbox.write("budgets.csv", format!("cluster,account,hours,period\n{sheet}"));
    sandbox.write("sfair.toml", "budgets = 'budgets.csv'");
    sandbox.run("report --out report").ok();
    sandbox
}

#[test]
fn a_small_series_can_be_read_an_early_enter_is_kept_and_a_sort_survives_back() {
    let script = r#"
        let page = await open("index.html");
        const seen = { clusters: texts(page, ".items li").map(text => text.replace(/\s+/g, " ").trim()) };
        page = await after(() => {
          const box = page.querySelector(".search input");
          box.value = "user12";
          box.dispatchEvent(new Event("input"));
          box.dispatchEvent(new KeyboardEvent("keydown", { key: "Enter", bubbles: true }));
        });
        seen.member = texts(page, ".member h2");
        page = await open("wide/index.html");
        const figure = page.querySelector("figure:has(select)"), choice = figure.querySelector("select");
        choice.value = [...choice.options].find(option => option.text === "proj3").value;
        choice.onchange();
        figure.dispatchEvent(new KeyboardEvent("keydown", { key: "End" }));
        seen.picked = texts(figure, "output > *");
        seen.isDrawn = Boolean(figure.querySelector("[viewBox] > :last-child").getAttribute("d"));
        [...page.querySelectorAll(".grid th")].find(heading => heading.textContent.startsWith("CPU-hours")).click();
        await after(() => page.querySelector(".grid td a").click());
        page = await after(() => frame.contentWindow.history.back());
        seen.back = texts(page, ".grid td:first-child").slice(0, 3);
        return seen;"#;
    let seen = drive(&two_clusters(), script);
    let state = seen["clusters"][1].as_str().unwrap();
    assert!(
        state.starts_with("warning wide As of 2 June 2026") && state.contains("findings. The gravest: proj"),
        "{state}"
    );
    assert_eq!(seen["member"], json!(["user12 (proj12)"]));
    let picked = seen["picked"].as_array().unwrap();
    assert!(picked.contains(&json!("proj3: 3")) && !picked.contains(&json!("proj4: 4")), "{picked:?}");
    assert!(picked.contains(&json!("other: 36")) && seen["isDrawn"] == true, "{picked:?}");
    assert_eq!(seen["back"], json!(["proj14", "proj13", "proj12"]));
}

#[test]
fn every_finding_has_its_evidence_and_every_link_to_the_workbook_its_sheet() {
    use calamine::Reader;
    let sandbox = two_clusters();
    let findings: Vec<serde_json::Value> =
        serde_json::from_str(&sandbox.read("report/wide/data/findings.json")).unwrap();
    let page = sandbox.read("report/wide/audit.html");
    for id in 1..=14 {
        let key = format!("budget/proj{id}/cpu");
        let evidence =
            row(&findings, &[("key", &key)])["evidence"].as_str().unwrap().split('\'').next().unwrap().to_owned();
        assert!(page.lines().any(|line| line.contains(&key) && line.contains(&evidence)), "{key}");
    }
    let workbook: calamine::Xlsx<_> =
        calamine::open_workbook(sandbox.path("report/tundra/data/readable.xlsx")).unwrap();
    let link = regex::Regex::new(r#"\.xlsx">Workbook(?:, sheet “([^”]*)”)?<"#).unwrap();
    let pages = ["index", "period", "formulas", "usage", "changes"]
        .map(|name| sandbox.read(&format!("report/tundra/{name}.html")));
    let sheets: Vec<String> = link.captures_iter(&pages.concat()).map(|found| found[1].to_owned()).collect();
    assert!(sheets.len() > 8 && sheets.iter().all(|sheet| workbook.sheet_names().contains(sheet)), "{sheets:?}");
}
