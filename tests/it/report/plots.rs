//! `--plot`: the pictures say what the tables say.

use regex::Regex;

use crate::support::{Recording, Sandbox, psv};

/// Every text of an SVG file, in the order of drawing.
fn texts(sandbox: &Sandbox, file: &str) -> Vec<String> {
    let (svg, text) = (sandbox.read(file), Regex::new(r"(?s)<text[^>]*>(.*?)</text>").unwrap());
    text.captures_iter(&svg).map(|found| found[1].trim().to_owned()).collect()
}

/// The widths of the bars of one colour, from the top down.
fn bar_widths(sandbox: &Sandbox, file: &str, colour: &str) -> Vec<f64> {
    let bar = Regex::new(&format!(r#"<rect [^>]*width="(\d+)"[^>]*fill="{colour}""#)).unwrap();
    bar.captures_iter(&sandbox.read(file)).map(|found| found[1].parse().unwrap()).collect()
}

#[test]
fn each_command_draws_png_and_svg_and_prints_what_it_did_before() {
    let (monthly, busy) = (Recording::named("monthly-26.05").imported(), Recording::named("busy-22.05").imported());
    for (sandbox, command, words) in [
        (&monthly, "compare", &["Fairshare on elbe", "p-climate", "slurm", "budget"][..]),
        (&monthly, "backtest --format csv", &["Under slurm", "Under budget", "p-fusion"]),
        (&monthly, "usage --by day,account", &["CPU-hours a day", "p-climate", "Mar 2026"]),
        (&monthly, "budgets", &["Percent of the budget", "even pace", "has used"]),
        (&monthly, "budgets --history", &["Percent of the budget", "a balance that is unknown"]),
        (&busy, "simulate --set PriorityWeightAge=100000 --repeats 0", &["Mean wait in hours", "What happened"]),
    ] {
        let plain = sandbox.run(command).ok().stdout;
        assert_eq!(sandbox.run(&format!("{command} --plot a.svg")).ok().stdout, plain);
        let drawn = texts(sandbox, "a.svg").join("\n");
        assert!(words.iter().all(|word| drawn.contains(word)), "{command}: {drawn}");
    }
    monthly.run("compare --plot a.PNG").ok();
    assert!(std::fs::read(monthly.path("a.PNG")).unwrap().starts_with(b"\x89PNG"));
    monthly.run("compare --plot a.jpg").refused(&["ends in .png or .svg"]);
    monthly.run("compare --plot nowhere/a.png").refused(&["cannot write nowhere/a.png"]);
}

#[test]
fn bars_are_as_long_as_sshares_factors() {
    let recording = Recording::named("monthly-26.05");
    let sandbox = recording.imported();
    sandbox.run("compare --formulas slurm --plot a.svg").ok();
    let mut listing = psv(&std::fs::read_to_string(recording.file(recording.last(), "sshare.psv")).unwrap());
    // sshare prints no factor for an account, but its users have theirs from it.
    listing.retain(|line| !line["User"].is_empty() && line["User"] != "root");
    listing.dedup_by_key(|line| line["Account"].clone());
    let factors: Vec<f64> = listing.iter().map(|line| line["FairShare"].parse().unwrap()).collect();
    let widths = bar_widths(&sandbox, "a.svg", "#0072B2");
    let longest = |numbers: &[f64]| numbers.iter().copied().fold(0.0, f64::max);
    assert_eq!((factors.len(), widths.len()), (6, 7), "a bar for each account, and one in the legend");
    for (factor, width) in factors.iter().zip(&widths) {
        assert!((factor / longest(&factors) - width / longest(&widths)).abs() < 0.01, "{factors:?} {widths:?}");
    }
}

#[test]
fn a_picture_keeps_names_as_text_and_says_what_it_leaves_out() {
    let sandbox = Sandbox::new();
    let job =
        |id| format!("{id}|<b>&{id}|ann|COMPLETED|2026-06-01T00:00:00|2026-06-02T09:00:00|2026-06-02T10:00:00|{id}\n");
    sandbox.write(
        "jobs",
        format!("JobID|Account|User|State|Submit|Start|End|NCPUS\n{}", (1..=40).map(job).collect::<String>()),
    );
    sandbox.run("import sacct jobs").ok();
    sandbox.run("usage --by account --plot a.svg").ok();
    let drawn = texts(&sandbox, "a.svg");
    assert!(drawn.contains(&"&lt;b&gt;&amp;40".into()) && !drawn.contains(&"&lt;b&gt;&amp;10".into()), "{drawn:?}");
    assert!(drawn.contains(&"CPU-hours. The first 30 of 40 are drawn".into()), "{drawn:?}");
    for nothing in ["usage --month 2025-01", "usage --by day --month 2025-01", "budgets"] {
        sandbox.run(&format!("{nothing} --plot a.png")).ok();
    }
}
