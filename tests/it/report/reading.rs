//! What a reader does on the pages: searches, reads a chart, saves it, sorts, and goes back.

use serde_json::{Value, json};

use super::{assert_sound, browse, in_browser};
use crate::support::{Recording, Sandbox, number, row};

/// Runs the body of an async function. `open(path)` shows a page of the report at a phone's width and gives its
/// document, and `type(box, text)` types.
pub fn drive(sandbox: &Sandbox, script: &str) -> Value {
    let driver = r#"<body><iframe width="360" height="700"></iframe><script>
const frame = document.querySelector("iframe"), pause = () => new Promise(done => setTimeout(done, 200));
const after = async action => {
  await new Promise(done => { frame.onload = done; action(); });
  await pause();
  return frame.contentDocument;
};
const open = path => after(() => frame.src = "report/" + path);
const type = async (box, text) => { box.value = text; box.dispatchEvent(new Event("input")); await pause(); };
const texts = (within, selector) => [...within.querySelectorAll(selector)].filter(it => it.checkVisibility()).map(it => it.textContent);
(async () => { SCRIPT })().then(seen => document.title = "SEEN" + encodeURIComponent(JSON.stringify(seen)) + "SEEN");
</script>"#;
    in_browser(sandbox, &driver.replace("SCRIPT", script))
}

#[test]
fn the_search_box_leads_every_user_to_the_factor_that_sshare_gave() {
    let recording = Recording::named("fairtree-26.05");
    let sandbox = recording.imported();
    sandbox.run("report --out report").ok();
    let listing = std::fs::read_to_string(recording.file(recording.last(), "sshare.psv")).unwrap();
    let mut users = crate::support::psv(&listing);
    users.retain(|line| !line["User"].is_empty());
    let names: Vec<&String> = users.iter().map(|line| &line["User"]).collect();
    let script = r#"
        const seen = {}, page = await open("usage.html"), box = page.querySelector(".search input"), links = {};
        for (const name of [...NAMES, "Robot", "u01@cfd", "nobody"]) {
          await type(box, name);
          seen[name] = texts(page, ".search li");
          links[name] = [...page.querySelectorAll(".search a")].map(link => link.href.split("/report/")[1]);
        }
        for (const name of new Set(NAMES)) {
          seen[name] = [];
          for (const link of links[name]) {
            await after(() => frame.src = "about:blank");
            seen[name].push(...texts(await open(link), ".member"));
          }
        }
        return seen;"#;
    let seen = drive(&sandbox, &script.replace("NAMES", &json!(names).to_string()));
    assert_eq!(users.len(), 21);
    for line in &users {
        let (title, factor) = (format!("{} ({}", line["User"], line["Account"].trim()), &line["FairShare"]);
        let mut texts = seen[&line["User"]].as_array().unwrap().iter().map(|text| text.as_str().unwrap());
        assert!(texts.any(|text| text.starts_with(&title) && text.contains(factor)), "{title} {factor} in {seen:#}");
    }
    assert!(seen["u09"][0].as_str().unwrap().contains("16th of 21"));
    assert!(seen["Robot"][0].as_str().unwrap().starts_with("robotics account, fairshare"));
    assert!(seen["u01@cfd"][0].as_str().unwrap().starts_with("u01 user in cfd") && seen["u01@cfd"][1].is_null());
    assert_eq!(seen["nobody"], json!(["No user or account of that name is in the tree."]));
}

#[test]
fn a_chart_is_read_by_pointer_and_keys_and_saved_whole() {
    let sandbox = Recording::named("monthly-26.05").imported();
    sandbox.write("budgets.csv", "account,hours,period\np-climate,220,month\np-fusion,2000,month\n");
    sandbox.run("report --out report --budgets budgets.csv").ok();
    let script = r#"
        const page = await open("index.html"), seen = {};
        const section = words => [...page.querySelectorAll("section")].find(it => it.textContent.includes(words));
        const figure = section("Was the cluster busy?").querySelector("figure"), box = figure.querySelector("svg").getBoundingClientRect();
        figure.querySelector(".plot").dispatchEvent(new PointerEvent("pointerdown", { clientX: box.right, clientY: box.top, pointerType: "touch" }));
        seen.touched = texts(figure, "output > *");
        figure.dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowLeft" }));
        seen.stepped = texts(figure, "output > *");
        seen.labels = texts(figure, "text");
        seen.smallest = Math.min(...[...page.querySelectorAll("text")].filter(it => it.getBBox().height).map(it => it.getBoundingClientRect().height));
        const save = figure.querySelector(".save");
        save.onclick();
        const file = new DOMParser().parseFromString(await (await fetch(save.href)).text(), "image/svg+xml");
        seen.saved = [file.documentElement.tagName, file.querySelectorAll("parsererror").length, file.documentElement.textContent];
        seen.budgets = texts(section("Who will run out?"), "h2, text, .aside");
        return seen;"#;
    let seen = drive(&sandbox, script);
    let day = sandbox.duckdb(
        "select sum(cpus * greatest(0, least(coalesce(epoch(\"end\"), 4e9), 1773270000) - greatest(epoch(start), 1773183600))) / 3600 as hours
         from jobs where start is not null",
    );
    assert_eq!(seen["touched"][0], "12 Mar 2026 (part)");
    let stepped = seen["stepped"].as_array().unwrap();
    assert_eq!(stepped[0], "11 Mar 2026");
    let total = stepped.last().unwrap().as_str().unwrap().strip_prefix("all together: ").unwrap();
    assert!(
        (total.replace(',', "").parse::<f64>().unwrap() - number(&day[0]["hours"])).abs() <= 0.5,
        "{total} {day:?}"
    );
    assert!(
        seen["labels"].as_array().unwrap().contains(&json!("2026")) && number(&seen["smallest"]) >= 13.0,
        "{seen:#}"
    );
    assert_eq!([&seen["saved"][0], &seen["saved"][1]], [&json!("svg"), &json!(0)]);
    assert!(
        ["CPU-hours a day", "capacity", "p-fusion"]
            .iter()
            .all(|word| seen["saved"][2].as_str().unwrap().contains(word))
    );
    // p-climate has used 1,928 hours of 220.
    let budgets = seen["budgets"].to_string();
    for words in ["p-fusion runs out on", "p-climate has run out already", "876% used", "cut off at 300%"] {
        assert!(budgets.contains(words), "{words} in {budgets}");
    }
}

#[test]
fn several_clusters_share_one_search_box_and_tables_keep_their_order() {
    let sandbox = Recording::named("churn-22.05").imported();
    let job = |id| {
        format!("{id}|wide|proj{id}|user{id}|COMPLETED|2026-06-01T00:00:00|2026-06-02T09:00:00|2026-06-02T10:00:00|8\n")
    };
    let jobs: String = (1..=14).map(job).collect();
    sandbox.write("jobs", format!("JobID|Cluster|Account|User|State|Submit|Start|End|NCPUS\n{jobs}"));
    sandbox.run("import sacct jobs").ok();
    let hours = ["4", "8.5", "8", "900"];
    let sheet: String = (1..=4).map(|id| format!("wide,proj{id},{},month\n", hours[id - 1])).collect();
    sandbox.write("budgets.csv", format!("cluster,account,hours,period\n{sheet}"));
    sandbox.write("sfair.toml", "budgets = 'budgets.csv'\n[cluster.tundra]\nguarantees = { a = 2 }");
    sandbox.run("report --out report").ok();
    let pages = browse(&sandbox, &["", "tundra/", "wide/"]);
    assert_sound(&sandbox, &pages);
    assert!(pages["tundra/changes.html"]["text"].as_str().unwrap().contains("UsageFactor"));
    assert!(pages["tundra/usage.html"]["text"].as_str().unwrap().contains("Were guarantees kept?"));

    let script = r#"
        let page = await open("index.html");
        const seen = {}, names = () => texts(page, ".grid td:first-child");
        await type(page.querySelector(".search input"), "user12");
        seen.found = texts(page, ".search li");
        page = await after(() => page.querySelector(".search a").click());
        seen.member = texts(page, ".member h2");
        page = await open("wide/index.html");
        seen.order = names().slice(0, 3);
        await type(page.querySelector(".grid input"), "proj14");
        await after(() => page.querySelector(".grid tr:not([hidden]) a").click());
        page = await after(() => frame.contentWindow.history.back());
        seen.back = [page.querySelector(".grid input").value, names()];
        page = await open("wide/budgets.html");
        const status = [...page.querySelectorAll(".grid th")].find(heading => heading.textContent === "Status");
        status.click();
        seen.statuses = texts(page, `.grid td:nth-child(${status.cellIndex + 1})`);
        return seen;"#;
    let seen = drive(&sandbox, script);
    assert!(seen["found"][0].as_str().unwrap().starts_with("user12 wide: user in proj12"), "{seen:#}");
    assert_eq!(seen["member"], json!(["user12 (proj12)"]));
    assert_eq!(seen["order"], json!(["proj1", "proj2", "proj3"]));
    assert_eq!(seen["back"], json!(["proj14", ["proj14"]]));
    assert_eq!(seen["statuses"], json!(["exhausted", "exhausted", "warning", "ok"]));

    let findings: Vec<Value> = serde_json::from_str(&sandbox.read("report/wide/data/findings.json")).unwrap();
    let command = row(&findings, &[("key", "budget/proj1/cpu")])["command"].as_str().unwrap();
    assert!(command.ends_with("--cluster wide"), "{command}");
}
