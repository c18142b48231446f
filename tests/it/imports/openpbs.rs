//! Against recordings from a real OpenPBS server.

use std::collections::BTreeMap;

use serde_json::Value;

use super::report_pages;
use crate::support::{Sandbox, assert_near, number, project, row};

const RECORDINGS: [&str; 2] = ["fairshare-cput", "fairshare-walltime"];

fn path(name: &str) -> String {
    project("tests/data/pbs-23.06").join(name).display().to_string()
}

fn text(name: &str) -> String {
    std::fs::read_to_string(path(name)).unwrap()
}

fn snapshots(recording: &str) -> Vec<Value> {
    let about: Value = serde_json::from_str(&text(&format!("{recording}/recording.json"))).unwrap();
    about["snapshots"].as_array().unwrap().clone()
}

/// Imports a snapshot's log with the tree and the settings. `SNAPSHOT` in `flags` is its folder.
fn import(sandbox: &Sandbox, recording: &str, snapshot: &Value, flags: &str) {
    let [name, time, decay] = ["name", "time", "last_decay"].map(|key| snapshot[key].as_str().unwrap());
    let folder = path(recording);
    let line = format!(
        "import pbs 'SNAPSHOT/accounting.gz' --resource-group '{folder}/resource_group' \
         --sched-config '{folder}/sched_config' --timezone Europe/Berlin --as-of {time} --last-decay {decay} {flags}"
    );
    sandbox.run(&line.replace("SNAPSHOT", &format!("{folder}/{name}"))).ok();
}

const PBSFS: &str = "--pbsfs 'SNAPSHOT/pbsfs.txt'";

/// Each entity's `fairshare_tree_usage` in the output of `pbsfs -g`.
fn tree_usage(listing: &str) -> BTreeMap<String, f64> {
    let entity = regex::Regex::new(r"(?s)fairshare entity: (\S+).*?fairshare_tree_usage\s*: (\S+)").unwrap();
    entity.captures_iter(listing).map(|found| (found[1].to_owned(), found[2].parse().unwrap())).collect()
}

fn named<'a>(rows: &'a [Value], name: &str) -> &'a Value {
    let is_named = |row: &&Value| row["user"] == name || (row["user"] == "" && row["account"] == name);
    rows.iter().find(is_named).unwrap_or_else(|| panic!("no {name} in {rows:#?}"))
}

/// The largest gap to a factor that the scheduler logged.
fn worst_gap(rows: &[Value], logged: &str) -> f64 {
    let gap = |(user, factor): (&str, &str)| number(&named(rows, user)["fairshare"]) - factor.parse::<f64>().unwrap();
    logged.lines().map(|line| gap(line.split_once(' ').unwrap()).abs()).fold(0.0, f64::max)
}

#[test]
fn with_pbsfs_the_figures_are_the_schedulers_and_without_it_they_are_called_an_estimate() {
    for recording in RECORDINGS {
        let (listed, logs_alone, mut worst) = (Sandbox::new(), Sandbox::new(), 0.0_f64);
        for snapshot in snapshots(recording) {
            let file = |name: &str| text(&format!("{recording}/{}/{name}", snapshot["name"].as_str().unwrap()));
            import(&listed, recording, &snapshot, PBSFS);
            let (rows, shown) = (listed.rows("shares"), listed.run("shares").ok());
            assert!(!format!("{shown:?}").contains("estimate"), "{shown:?}");
            let expected = tree_usage(&file("pbsfs-g.txt"));
            assert!(expected.len() >= 11);
            // pbsfs leaves out a user of `unknown` who has no usage, where the scheduler counts them.
            for (name, usage) in expected.iter().filter(|(name, _)| !["xan", "yve"].contains(&name.as_str())) {
                // It prints usage as whole numbers, of which the root has from 78.
                assert_near(&named(&rows, name)["effective_usage"], *usage, 0.01);
            }
            let gap = worst_gap(&rows, &file("fairshare_factor.txt"));
            println!("{recording} {}: {gap}", snapshot["name"]);
            assert!(gap < 0.02, "{recording} {snapshot}: {gap}");

            import(&logs_alone, recording, &snapshot, "");
            worst = worst.max(worst_gap(&logs_alone.rows("shares"), &file("fairshare_factor.txt")));
        }
        assert!(worst > 0.15, "{worst}");
        for command in
            ["shares", "compare", "backtest", "explain ann", "explain ann --vs bob", "explain --account physics"]
        {
            logs_alone.run(command).ok().says(&["estimate"]);
            logs_alone.run(&format!("{command} --format json")).ok().notes(&["an estimate", "--pbsfs"]);
        }
        logs_alone.run("report --out report").ok();
        assert!(logs_alone.read("report/formulas.html").contains("estimate"));
        listed.run("report --out report").ok();
        assert!(report_pages(&listed).contains("own, from pbsfs"));
    }
}

#[test]
fn usage_goes_on_from_a_listing_and_follows_an_entity_that_moves() {
    let (sandbox, [early, middle, _]) = (Sandbox::new(), snapshots(RECORDINGS[1]).try_into().unwrap());
    import(&sandbox, RECORDINGS[1], &early, PBSFS);
    let before = sandbox.rows("shares");
    import(&sandbox, RECORDINGS[1], &middle, "");
    sandbox.run("shares").ok().notes(&["an estimate", "from pbsfs up to 31 December 2026 22:"]);
    let at = format!("shares --at {}", early["time"].as_str().unwrap());
    assert_eq!(named(&sandbox.rows(&at), "bob")["raw_usage"], named(&before, "bob")["raw_usage"]);

    let tree = text("fairshare-walltime/resource_group").replace("21  chemistry", "21  physics");
    sandbox.write("tree", tree);
    sandbox.run("import pbs --resource-group tree").ok();
    let moved = named(&sandbox.rows("shares"), "bob").clone();
    assert!(moved["account"] == "physics" && number(&moved["raw_usage"]) > 1.0, "{moved}");
    assert_eq!(
        named(&sandbox.rows(&format!("{at} --user bob")), "bob")["raw_usage"],
        named(&before, "bob")["raw_usage"]
    );
}

#[test]
fn a_listing_alone_gives_the_tree_and_later_logs_add_only_what_ran_after_it() {
    let sandbox = Sandbox::new();
    let listing = text("fairshare-cput/1-early/pbsfs.txt");
    sandbox.write("pbsfs", format!("$ pbsfs\r\n{}", listing.replace('\n', "\r\n")));
    sandbox.run("import pbs --pbsfs pbsfs").refused(&["--as-of"]);
    sandbox.run("import pbs --pbsfs pbsfs --as-of 2026-03-02T10:00 --last-decay 2026-03-02T12:00").ok();
    let rows = sandbox.rows("shares");
    let ann = row(&rows, &[("account", "theory"), ("user", "ann")]);
    assert_near(&ann["norm_shares"], 0.29348, 1e-5);
    assert_near(&ann["effective_usage"], tree_usage(&text("fairshare-cput/1-early/pbsfs-g.txt"))["ann"], 1e-6);
    // From 09:00 to 11:00, with 1,000 seconds of cput. Half of that is in the listing's 14 already.
    sandbox.write(
        "log",
        "03/02/2026 11:00:00;E;1.pbs;user=ann group=phys queue=workq ctime=1772442000 start=1772442000 \
         exec_host=n1/0 end=1772449200 resources_used.cput=00:16:40\n",
    );
    sandbox.run("import pbs log --as-of 2026-03-02T13:00").ok();
    let usage = |user: &str, at: &str| named(&sandbox.rows(&format!("shares --at {at}")), user)["raw_usage"].clone();
    assert_near(&usage("ann", "2026-03-02T11:30"), 514.0, 1e-9);
    assert_near(&usage("ann", "2026-03-02T13:00"), 257.0, 1e-9);
    // xan is in no tree and no log.
    assert_near(&usage("xan", "2026-03-02T13:00"), 4.5, 1e-9);

    let stored = sandbox.store_content();
    for (bad, words) in [
        (listing.replace("Usage: 14 ", "Usage: much "), &["pbsfs:12", "'much'"][..]),
        (listing.repeat(2), &["listed twice"]),
        (listing.lines().take(6).map(|line| format!("{line}\n")).collect(), &["cut short"]),
        (text("fairshare-cput/1-early/pbsfs-g.txt"), &["TREEROOT", "without any option"]),
    ] {
        sandbox.write("pbsfs", bad);
        sandbox.run("import pbs --pbsfs pbsfs --as-of 2026-03-03").refused(words);
    }
    let other = format!("--sched-config '{}'", path("fairshare-walltime/sched_config"));
    sandbox.write("pbsfs", listing);
    sandbox.run(&format!("import pbs --pbsfs pbsfs --as-of 2026-03-03 {other}")).refused(&["cput", "walltime"]);
    assert_eq!(sandbox.store_content(), stored);
}

#[test]
fn nodes_are_counted_from_the_vnodes() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("import pbs '{}' --timezone Europe/Berlin", path("guarantee/accounting.gz"))).ok();
    let qstat = text("guarantee/qstat.txt");
    let running =
        qstat.lines().map(|line| Vec::from_iter(line.split_whitespace())).filter(|job| job.get(9) == Some(&"R"));
    let nodes: i64 = running.map(|job| job[5].parse::<i64>().unwrap()).sum();
    let ours = sandbox.duckdb("select sum(nodes) as nodes from jobs where state = 'RUNNING'");
    assert_eq!((nodes, ours[0]["nodes"].as_i64()), (96, Some(96)));

    let sandbox = Sandbox::new();
    let ended = |(id, place): (usize, &&str)| {
        format!("03/02/2026 11:00:00;E;{id}.pbs;user=ann start=1772442000 end=1772449200 {place}\n")
    };
    let places = [
        "exec_host=n1/0*2+n1/1*2 exec_vnode=(n1[0]:ncpus=2)+(n1[1]:ncpus=2)",
        "exec_host=n1.site/0*2+n1.site/1*2 exec_vnode=(n1-gpu0:ncpus=2)+(n1-gpu1:ncpus=2)",
        "exec_host=n1/0*4+n2/0*4 exec_vnode=(a:ncpus=2+b:ncpus=2)+(c:ncpus=2+d:ncpus=2)",
        "exec_host=n1/0+n1/1+n1/2 exec_vnode=(n10[0]:ncpus=1)+(n10[1]:ncpus=1)+(n11[0]:ncpus=1)",
    ];
    sandbox.write("log", places.iter().enumerate().map(ended).collect::<String>());
    sandbox.run("import pbs log").ok();
    let nodes = sandbox.duckdb("select nodes from jobs order by job_id");
    assert_eq!(Vec::from_iter(nodes.iter().map(|run| number(&run["nodes"]))), [1.0, 1.0, 2.0, 2.0]);
}

#[test]
fn a_held_job_does_not_wait() {
    let sandbox = Sandbox::new();
    import(&sandbox, RECORDINGS[0], &snapshots(RECORDINGS[0])[2], "");
    // The only job of the user `idle` is held, and fits any guarantee. No other job of chemistry waited for long.
    assert_eq!(sandbox.rows("guarantees --guarantee chemistry=50")[0]["shortfall_seconds"], 0);
    sandbox.run("explain --job 5").ok().says(&["not yet eligible"]);
}

#[test]
fn the_printed_recipe_is_the_one_that_held() {
    let printed = Sandbox::new().run("capacity --nodes 100 --guarantee a=10 b=10 --job-nodes 6").ok();
    let commands = printed.stdout.lines().filter_map(|line| line.trim().strip_prefix("qmgr -c '")?.split('\'').next());
    assert_eq!(Vec::from_iter(commands), Vec::from_iter(text("guarantee/qmgr.txt").lines()));
    printed.says(&["at most 96", "by_queue: false ALL", "SIGHUP", "does not stop a user who writes open_to=a"]);
}
