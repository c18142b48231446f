//! Pages agree with themselves, findings lead somewhere, and a site can have some things left unsaid.

use super::data;
use crate::support::{Recording, Sandbox};

#[test]
fn the_text_and_the_chart_of_levels_name_the_same_level() {
    let sandbox = Recording::named("fairtree-26.05").imported();
    sandbox.run("report --out report").ok();
    let pattern = |text: &str| regex::Regex::new(text).unwrap();
    let in_text = pattern(
        r"goes first\. (?:You lose most places because of where )?(You|[\w -]+?) (?:have|has used|stands).*costs you (\d+)",
    );
    let in_heading = pattern(r"<h2>Most of all ([\w -]+), which costs (\d+)");
    let mut compared = 0;
    for account in data(&sandbox, "accounts").iter().map(|row| row["account"].as_str().unwrap()) {
        let page = sandbox.read(&format!("report/accounts/{account}.html"));
        let own = page.split("Where do we stand in the queue?").nth(1).unwrap();
        let Some(heading) = in_heading.captures(own) else { continue };
        let text = in_text.captures(own).unwrap();
        let named = if &text[1] == "You" { account.into() } else { text[1].to_lowercase() };
        assert_eq!((named.as_str(), &text[2]), (&heading[1], &heading[2]), "{account}");
        compared += 1;
    }
    assert!(compared >= 5, "{compared}");
}

#[test]
fn each_figure_of_a_capped_budget_comes_with_its_cause() {
    let sandbox = Recording::named("budgets-26.05").imported();
    sandbox.run("report --out report").ok();
    let front = sandbox.read("report/index.html");
    let line = front.lines().find(|line| line.contains("accounts/team-b.html")).unwrap();
    assert!(line.contains("84.5%") && line.contains("capped by students, which has nothing left"), "{line}");
    let page = sandbox.read("report/accounts/team-b.html");
    assert!(
        page.contains("<dd>0</dd>")
            && page.contains("1,691 left of your own, but capped by the budget of an account above")
    );

    let commands: Vec<_> =
        data(&sandbox, "findings").iter().map(|row| row["command"].as_str().unwrap().to_owned()).collect();
    let ours: Vec<&str> = commands.iter().filter_map(|command| command.strip_prefix("sfair ")).collect();
    assert!(ours.len() >= 4);
    for command in ours {
        let ran = sandbox.run(command);
        assert!(matches!(ran.code, Some(0 | 1)) && !ran.stdout.is_empty(), "{command}: {ran:?}");
    }
}

#[test]
fn an_accepted_finding_stops_showing_and_is_not_said_to_have_cleared() {
    let sandbox = Recording::named("monthly-26.05").imported();
    let night = |sandbox: &Sandbox| sandbox.run("nightly --no-pull --out out").ok();
    night(&sandbox).says(&["When any of 6 accounts reaches its limit"]);
    sandbox.write("sfair.toml", "[cluster.elbe]\naccepted_findings = ['limits-kill-jobs']");
    assert_eq!(night(&sandbox).stdout, "");
    assert!(!sandbox.read("out/latest/index.html").contains("kills its running jobs"));
    assert!(sandbox.read("out/latest/audit.html").contains("The config file accepts 1 finding"));
    sandbox.run("audit --policy").ok().says(&["No policy findings"]);
    sandbox.write("sfair.toml", "accepted_findings = ['limits-kill']");
    night(&sandbox).says(&["1 new finding"]);
}

#[test]
fn a_site_can_keep_other_formulas_out_of_explanations() {
    let sandbox = Recording::named("monthly-26.05").imported();
    for is_hidden in [false, true] {
        sandbox.write("sfair.toml", format!("hide_other_formulas = {is_hidden}"));
        sandbox.run("report --out report").ok();
        let told = sandbox.run("explain u01").ok().stdout.replace('\n', " ");
        for text in [told, sandbox.read("report/accounts/p-climate.html")] {
            assert_eq!(
                (text.contains("the budget formula"), text.contains("3,600 CPU-hours remain")),
                (!is_hidden, true)
            );
        }
    }
}
