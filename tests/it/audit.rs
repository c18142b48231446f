//! `audit` against what real Slurm's `sshare` printed.

use serde_json::Value;

use crate::policy::with_conf;
use crate::shares::{assert_equals_snapshot, assert_equals_sshare};
use crate::support::{Database, Lab, Ran, Recording, Sandbox, Snapshot, assert_near, number, psv, row};

fn listing(recording: &Recording, snapshot: &Snapshot, name: &str) -> String {
    std::fs::read_to_string(recording.file(snapshot, name)).unwrap()
}

fn last_listing(recording: &Recording) -> String {
    listing(recording, recording.last(), "sshare.psv")
}

fn audit(sandbox: &Sandbox, listing: &str, flags: &str) -> Ran {
    sandbox.write("listing", listing);
    sandbox.run(&format!("audit --sshare listing {flags} --format json"))
}

/// A `-P` listing with one field of one line changed.
fn edited(listing: &str, line: usize, heading: &str, edit: impl Fn(f64) -> f64) -> String {
    let mut lines: Vec<Vec<String>> = listing.lines().map(|line| line.split('|').map(String::from).collect()).collect();
    let column = lines[0].iter().position(|known| known == heading).unwrap();
    lines[line][column] = edit(lines[line][column].parse().unwrap()).to_string();
    lines.iter().map(|fields| fields.join("|") + "\n").collect()
}

/// The rows of `shares`, where no recording has the listing that Slurm would have printed.
fn as_listing(rows: &[Value]) -> String {
    let fields = |row: &Value| ["account", "user", "raw_usage", "fairshare"].map(|column| row[column].to_string());
    let lines: String = rows.iter().map(|row| fields(row).join("|").replace("null", "") + "\n").collect();
    format!("Account|User|RawUsage|FairShare\n{lines}")
}

fn with_verdict<'a>(rows: &'a [Value], verdict: &str) -> Vec<&'a Value> {
    rows.iter().filter(|row| row["verdict"] == verdict).collect()
}

#[track_caller]
fn assert_cause(row: &Value, verdict: &str, words: &str) {
    assert!(row["verdict"] == verdict && row["cause"].as_str().unwrap_or_default().contains(words), "{row}");
}

/// The last snapshot, pulled from a database that `sql` has changed.
fn pulled(recording: &Recording, sql: &str) -> Sandbox {
    let (database, sandbox) = (Database::of(recording, recording.last()), Sandbox::new());
    database.sql(sql);
    sandbox.write("sfair.toml", recording.config());
    sandbox.run(&format!("pull --db {} {}", database.url(), recording.flags(recording.last()))).ok();
    sandbox
}

#[test]
fn every_snapshot_passes_from_either_listing() {
    for recording in Recording::all() {
        let sandbox = recording.imported();
        let is_oblivious = std::fs::read_to_string(recording.folder.join("slurm.conf")).unwrap().contains("OBLIVIOUS");
        for snapshot in &recording.snapshots {
            let [parsable, long] = ["sshare.psv", "sshare-long.txt"].map(|name| listing(&recording, snapshot, name));
            let rows = audit(&sandbox, &parsable, &format!("--at {}", snapshot.time)).ok().rows();
            assert_eq!(rows.len(), psv(&parsable).len());
            let queue = psv(&listing(&recording, snapshot, "squeue.psv"));
            for row in with_verdict(&rows, "explained").into_iter().filter(|_| !is_oblivious) {
                assert_cause(row, "explained", "order of Slurm's walk");
                assert!(queue.iter().any(|job| job["STATE"] == "PENDING" && row["user"] == *job["USER"]), "{row}");
            }
            assert_eq!(audit(&sandbox, &long, &format!("--at {}", snapshot.time)).ok().rows(), rows);
        }
    }
}

#[test]
fn a_raw_usage_changed_by_one_percent_is_caught_on_its_own_row() {
    for recording in ["churn-26.05", "monthly-22.05", "budgets-26.05"].map(Recording::named) {
        let (sandbox, text) = (recording.imported(), last_listing(&recording));
        let used = psv(&text).into_iter().enumerate().filter(|(_, row)| row["RawUsage"].len() > 3);
        for (index, theirs) in used.step_by(2) {
            let factor = [0.99, 1.01][index / 2 % 2];
            let rows = audit(&sandbox, &edited(&text, index + 1, "RawUsage", |usage| (usage * factor).round()), "")
                .exits(1)
                .rows();
            let wrong = row(
                &rows,
                &[("account", &theirs["Account"]), ("user", &theirs["User"]), ("partition", &theirs["Partition"])],
            );
            assert_eq!(with_verdict(&rows, "mismatch"), [wrong]);
            assert_cause(wrong, "mismatch", "unexplained: Slurm's RawUsage is ");
        }
    }
}

#[test]
fn a_changed_factor_or_share_is_a_mismatch_under_every_formula() {
    for recording in ["fairtree-26.05", "churn-26.05", "budgets-26.05"].map(Recording::named) {
        let (sandbox, text) = (recording.imported(), last_listing(&recording));
        let is_busy_user = |row: &std::collections::BTreeMap<_, String>| {
            !row["User"].is_empty() && row["RawUsage"] != "0" && row["RawShares"] != "parent"
        };
        let line = 1 + psv(&text).iter().position(is_busy_user).unwrap();
        let rows = audit(&sandbox, &edited(&text, line, "FairShare", |factor| factor + 0.003), "").exits(1).rows();
        assert_eq!(with_verdict(&rows, "mismatch").len(), 1);
        let rows = audit(&sandbox, &edited(&text, line, "RawShares", |_| 77.0), "").exits(1).rows();
        assert_cause(with_verdict(&rows, "mismatch")[0], "mismatch", "shares are 77 in Slurm");
    }
}

#[test]
fn a_listing_taken_between_two_periods_is_explained() {
    // Until the next period ends, or a job, sshare goes on printing the same.
    for recording in ["fairtree-22.05", "monthly-22.05", "churn-26.05", "budgets-26.05"].map(Recording::named) {
        let (sandbox, snapshot) = (recording.imported(), &recording.snapshots[0]);
        for later in ["00:01", "04:59"] {
            let at = format!("--at {}{later}", snapshot.time.strip_suffix("00:00").unwrap());
            let rows = audit(&sandbox, &listing(&recording, snapshot, "sshare.psv"), &at).ok().rows();
            assert_cause(&rows[0], "explained", "phase");
        }
    }
}

#[test]
fn a_reset_that_slurm_has_yet_to_make_is_no_mismatch() {
    let sandbox = Recording::named("monthly-26.05").imported();
    let february = as_listing(&sandbox.rows("shares --at 2026-02-28T23:57"));
    audit(&sandbox, &february, "--at 2026-03-01T00:01").ok();
    audit(&sandbox, &february, "--at 2026-03-01T00:06").exits(1);
}

#[test]
fn tied_accounts_may_be_ranked_in_either_order() {
    // idle-a (u14, u15) and idle-b (u16, u17, u18) have the same shares, and now the same usage.
    let recording = Recording::named("fairtree-26.05");
    let clone = |user: &str, id: i64| {
        format!(
            "create temporary table t{id} select * from alpine_job_table where time_end > time_start + 9999 and time_start limit 1;
             update t{id} set job_db_inx = {id}, id_job = {id}, id_assoc = (select id_assoc from alpine_assoc_table where user = '{user}');
             insert into alpine_job_table select * from t{id};"
        )
    };
    let sandbox = pulled(&recording, &(clone("u14", 9001) + &clone("u16", 9002)));
    let mut rows = sandbox.rows("shares");
    let top = number(&row(&rows, &[("user", "u15")])["fairshare"]);
    let mut ranked = |places: &[(&str, i32)]| {
        for (user, place) in places {
            rows.iter_mut().find(|row| row["user"] == *user).unwrap()["fairshare"] =
                (top - f64::from(*place) / 21.0).into();
        }
        audit(&sandbox, &as_listing(&rows), "")
    };
    let swapped = ranked(&[("u17", 0), ("u18", 0), ("u16", 2), ("u15", 2), ("u14", 4)]).ok().rows();
    assert_eq!(with_verdict(&swapped, "explained").len(), 5);
    assert_cause(row(&swapped, &[("user", "u14")]), "explained", "tie");
    ranked(&[("u14", 5)]).exits(1);
}

#[test]
fn an_unrecorded_outage_is_dated_and_its_remedy_works() {
    let recording = Recording::named("storm-22.05");
    let sandbox = recording.imported();
    for snapshot in &recording.snapshots[3..] {
        sandbox.write("sfair.toml", "");
        let (text, at) = (listing(&recording, snapshot, "sshare.psv"), format!("--at {}", snapshot.time));
        let ran = audit(&sandbox, &text, &at).exits(1);
        assert!(!ran.stdout.contains("RawUsage=0") && !ran.stderr.contains("RawUsage=0"), "{}", ran.stdout);
        assert_cause(row(&ran.rows(), &[("user", "u02")]), "mismatch", "outage of slurmctld");
        let said = sandbox.run(&format!("audit --sshare listing {at}")).exits(1).stdout;
        insta::assert_snapshot!(format!("outage-{}", snapshot.name), said.split("Policy findings").next().unwrap());
        // The lab stopped slurmctld for just these ten hours.
        let entry = r#"outages = [{ from = "2026-07-09T00:00:00+05:30", to = "2026-07-09T10:00:00+05:30" }]"#;
        assert!(said.contains(entry), "{said}");
        sandbox.write("sfair.toml", format!("[cluster.monsoon]\n{entry}"));
        audit(&sandbox, &text, &at).ok();
        // The log gives the time of the stop, which is later than that of the last calculation.
        sandbox.write("sfair.toml", format!("[cluster.monsoon]\n{}", entry.replace("T00:00:00", "T00:03:41")));
        audit(&sandbox, &text, &at).ok();
    }
    sandbox.write("sfair.toml", "[cluster.monsoon]\noutages = [{ from = '2026-07-09', to = '2026-07-08' }]");
    sandbox.run("shares").refused(&["[cluster.monsoon]", "outages", "must end later"]);
}

#[test]
fn a_small_loss_that_adds_up_along_the_tree_is_unexplained_and_no_reset() {
    for recording in ["storm-22.05", "fairtree-26.05", "busy-22.05"].map(Recording::named) {
        let (sandbox, snapshot) = (recording.imported(), &recording.snapshots[0]);
        let text = listing(&recording, snapshot, "sshare.psv");
        let depths: Vec<usize> =
            text.lines().map(|line| line.split('|').nth(1).unwrap().find(|c| c != ' ').unwrap()).collect();
        let rows = psv(&text);
        let heaviest = |&index: &usize| rows[index]["RawUsage"].parse::<i64>().unwrap();
        let user = (0..rows.len()).filter(|&index| !rows[index]["User"].is_empty()).max_by_key(heaviest).unwrap();
        let loss = (heaviest(&user) as f64 * 0.013).round();
        let (mut changed, mut depth) = (text.clone(), usize::MAX);
        for line in (1..=user + 1).rev() {
            if depths[line] < depth {
                (changed, depth) = (edited(&changed, line, "RawUsage", |usage| usage - loss), depths[line]);
            }
        }
        // On a calculation period, and between two.
        for time in [snapshot.time.clone(), snapshot.time.replace(":00:00", ":00:20")] {
            let ran =
                audit(&sandbox, &changed, &format!("--at {time}")).exits(1).notes(&["The worst difference", "1.3%"]);
            let found = ran.rows();
            let found = row(
                &found,
                &[
                    ("account", &rows[user]["Account"]),
                    ("user", &rows[user]["User"]),
                    ("partition", &rows[user]["Partition"]),
                ],
            );
            assert_cause(found, "mismatch", "unexplained: Slurm's RawUsage is 1.3% lower");
        }
    }
}

#[test]
fn a_listing_from_before_a_rename_can_be_adopted() {
    let recording = Recording::named("storm-22.05");
    let (sandbox, early) = (recording.imported(), &recording.snapshots[1]);
    let text = listing(&recording, early, "sshare.psv");
    assert!(text.contains("|u20|"));
    audit(&sandbox, &text, &format!("--adopt --at {}", early.time)).ok();
    audit(&sandbox, &last_listing(&recording), "").ok();
}

#[test]
fn an_unrecorded_reset_is_dated_and_its_remedy_works() {
    for recording in ["churn-22.05", "churn-26.05"].map(Recording::named) {
        let (sandbox, text) = (recording.imported(), last_listing(&recording));
        sandbox.write("sfair.toml", "");
        let rows = audit(&sandbox, &text, "").exits(1).rows();
        assert_cause(row(&rows, &[("user", "u02")]), "mismatch", "RawUsage=0 on u02 in a");
        assert_cause(&rows[0], "mismatch", "RawUsage=0 on u02 in a");
        assert_cause(row(&rows, &[("user", "u01")]), "mismatch", "follows from u02");
        let said = sandbox.run("audit --sshare listing").exits(1).says(&["[cluster.tundra]"]).stdout;
        let entry = said.lines().find(|line| line.contains("usage_resets = ")).unwrap();
        assert!(entry.contains("2026-06-08T"), "{entry}");
        sandbox.write("sfair.toml", format!("[cluster.tundra]\n{entry}"));
        assert_equals_snapshot(&sandbox, &recording, recording.last());
    }
}

#[test]
fn changed_weights_and_other_wrong_settings_are_named() {
    let recording = Recording::named("fairtree-26.05");
    let conf = std::fs::read_to_string(recording.folder.join("slurm.conf")).unwrap();
    let cases = [
        (Some(conf.replace("Mem=0.25G", "Mem=1G")), "changed billing weights"),
        (Some(conf.clone() + "PriorityFlags=NO_FAIR_TREE\n"), "Slurm uses the fair-tree formula"),
        (None, "--slurm-conf"),
    ];
    for (conf, cause) in cases {
        let (sandbox, last) = (Sandbox::new(), recording.last());
        let flag = conf.map(|conf| sandbox.write("slurm.conf", conf)).map_or("", |_| "--slurm-conf slurm.conf");
        let dump = recording.file(last, "slurm_acct_db.sql.gz");
        sandbox
            .run(&format!(
                "import dump {} --timezone {} --as-of {} {flag}",
                dump.display(),
                recording.timezone,
                last.time
            ))
            .ok();
        let rows = audit(&sandbox, &last_listing(&recording), "").exits(1).rows();
        assert_cause(row(&rows, &[("user", "u09")]), "mismatch", cause);
    }
}

#[test]
fn a_wrong_half_life_is_named_and_its_remedy_works() {
    let cases = [
        ("fairtree-26.05", ["7-0", "14-0"], "Slurm has a half-life of 7 days"),
        ("fairtree-22.05", ["7-0", "0"], "Slurm has a half-life of 7 days"),
        ("budgets-26.05", ["3-0", "1-0"], "Slurm has a half-life of 3 days"),
        ("monthly-26.05", ["0", "7-0"], "Slurm has no decay"),
    ];
    for (name, half_lives, cause) in cases {
        let (recording, [right, wrong]) = (Recording::named(name), half_lives.map(|it| format!("HalfLife={it}")));
        let (sandbox, last) = (with_conf(name, |conf| conf.replace(&right, &wrong)), recording.last());
        let rows = audit(&sandbox, &last_listing(&recording), "").exits(1).notes(&["--settings-from always"]).rows();
        assert_cause(&rows[0], "mismatch", cause);
        // sshare prints the same until the next period ends.
        let early = &recording.snapshots[0];
        let between = format!("--at {}02:30", early.time.strip_suffix("00:00").unwrap());
        let rows = audit(&sandbox, &listing(&recording, early, "sshare.psv"), &between).exits(1).rows();
        assert_cause(&rows[0], "mismatch", cause);

        let dump = recording.file(last, "slurm_acct_db.sql.gz");
        sandbox.run(&format!("import dump '{}' {} --settings-from always", dump.display(), recording.flags(last))).ok();
        audit(&sandbox, &last_listing(&recording), "").ok();
    }
}

#[test]
fn an_unusual_half_life_is_taken_neither_for_its_neighbour_nor_for_many_resets() {
    let sandbox = Recording::named("fairtree-26.05").imported();
    let ran = audit(&sandbox, &as_listing(&sandbox.rows("shares --half-life 3-2")), "").exits(1).notes(&["half-life"]);
    assert!(!ran.stdout.contains("RawUsage=0") && !ran.stdout.contains("Slurm has"), "{}", ran.stdout);
}

#[test]
fn a_runaway_job_is_named_as_cause_and_as_finding() {
    let recording = Recording::named("churn-26.05");
    let sandbox = pulled(&recording, "update tundra_job_table set time_end = 0, state = 1 where id_job = 2");
    let rows = audit(&sandbox, &last_listing(&recording), "").exits(1).rows();
    assert_cause(row(&rows, &[("account", "b2"), ("user", "")]), "mismatch", "runaway job 2");
    sandbox.run("audit --policy").exits(1).says(&[" Remedy: "]);
    let findings = sandbox.run("audit --policy --format json").exits(1).rows();
    // 12 CPUs from 1 June 00:20 to 15 June 12:00, less a limit of 32:41.
    assert!(row(&findings, &[("key", "runaway-jobs/b2")])["evidence"].as_str().unwrap().contains("3,780 CPU-hours"));
}

#[test]
fn a_purged_site_adopts_a_reading_and_agrees_from_then_on() {
    for recording in ["fairtree-26.05", "churn-22.05", "budgets-26.05"].map(Recording::named) {
        let (first, cluster) = (&recording.snapshots[0], &recording.cluster);
        let zone: chrono_tz::Tz = recording.timezone.parse().unwrap();
        let read = first.time.parse::<chrono::NaiveDateTime>().unwrap().and_local_timezone(zone).unwrap().timestamp();
        let sandbox =
            pulled(&recording, &format!("delete from {cluster}_job_table where time_end between 1 and {read} - 3600"));
        let rows = audit(&sandbox, &last_listing(&recording), "").exits(1).rows();
        assert_cause(&rows[0], "mismatch", "history older than the store");

        sandbox.write("first", listing(&recording, first, "sshare.psv"));
        sandbox.run("audit --adopt --sshare first").refused(&["--at"]);
        sandbox.run(&format!("audit --adopt --sshare first --at {}", first.time)).ok().says(&["--forget"]);
        for snapshot in &recording.snapshots {
            let text = listing(&recording, snapshot, "sshare.psv");
            let rows = audit(&sandbox, &text, &format!("--at {}", snapshot.time)).ok().rows();
            assert!(rows.iter().all(|row| !row["cause"].to_string().contains("phase")), "{rows:#?}");
        }
        let root: f64 = psv(&last_listing(&recording))[0]["RawUsage"].parse().unwrap();
        assert_near(&sandbox.rows("shares")[0]["raw_usage"], root, 2.0);
        sandbox.run("check").ok();

        sandbox.run("audit --forget").ok();
        audit(&sandbox, &last_listing(&recording), "").exits(1);
        sandbox.run("audit --forget").refused(&["no adopted reading"]);
    }
}

#[test]
fn a_reading_is_whole_locked_and_versioned() {
    let recording = Recording::named("monthly-26.05");
    let (sandbox, text) = (recording.imported(), last_listing(&recording));
    let adopt = format!("--adopt --at {}", recording.last().time);
    let without_u03: String = text.split_inclusive('\n').filter(|line| !line.contains("u03")).collect();
    audit(&sandbox, &without_u03, &adopt).refused(&["does not list u03 in p-fusion"]);
    audit(&sandbox, &text.replace("u03", "newcomer"), &adopt).refused(&["listing:", "nothing was adopted"]);
    let lock = std::fs::File::open(sandbox.path("store/lock")).unwrap();
    lock.lock().unwrap();
    audit(&sandbox, &text, &adopt).refused(&["locked"]);
    lock.unlock().unwrap();
    assert!(!sandbox.path("store/readings.json").exists());

    audit(&sandbox, &text, &adopt).ok();
    recording.import_into(&sandbox, recording.last());
    assert_equals_sshare(&sandbox.rows("shares"), &text, 1e-6, "adopted");
    let saved = sandbox.read("store/readings.json");
    sandbox.write("store/readings.json", saved.replace("\"format_version\":1", "\"format_version\":2"));
    sandbox.run("shares").refused(&["readings.json", "upgrade"]);
    for damaged in [saved[..40].into(), saved.replace("\"raw_usage\":", "\"raw_usage\":-")] {
        sandbox.write("store/readings.json", damaged);
        sandbox.run("shares").refused(&["readings.json is damaged"]);
        sandbox.run("check").exits(1).says(&["readings.json"]);
    }
}

#[test]
fn a_listing_reads_the_same_as_people_save_it() {
    let recording = Recording::named("churn-22.05");
    let (sandbox, text) = (recording.imported(), last_listing(&recording));
    let long = listing(&recording, recording.last(), "sshare-long.txt");
    let expected = audit(&sandbox, &text, "").ok().rows();
    let quoted = |line: &str| format!("\"{}\"\r\n", line.replace('|', "\",\""));
    let saved = [
        format!("\u{feff}$ date; sshare -a -l\r\nMon Jun 15 12:00:00 UTC 2026\r\n{}\r\n", long.replace('\n', "\r\n")),
        long.lines().map(|line| format!("{}\n", line.trim_end())).collect(),
        text.replace('\n', "|\n"),
        text.replace("| ", "|").replace('|', "\t"),
        text.lines().map(quoted).collect(),
        format!("CLUSTER: other\n{}\nCLUSTER: tundra\n{text}", last_listing(&Recording::named("monthly-22.05"))),
    ];
    saved.iter().for_each(|text| assert_eq!(audit(&sandbox, text, "").ok().rows(), expected));
    // On a large cluster RawUsage outgrows its column.
    let root = expected[0]["slurm_raw_usage"].to_string();
    let wide = audit(&sandbox, &long.replacen(&format!("   {root}"), "1234567890123", 1), "").exits(1).rows();
    assert_eq!(
        (&wide[0]["slurm_raw_usage"], &wide[0]["slurm_fairshare"]),
        (&1_234_567_890_123_i64.into(), &0.5.into())
    );
}

#[test]
fn bad_listings_are_refused_with_their_cause() {
    let recording = Recording::named("churn-26.05");
    let (sandbox, text) = (recording.imported(), last_listing(&recording));
    let cases: [(String, &[&str]); 8] = [
        (last_listing(&Recording::named("monthly-26.05")), &["another cluster", "tundra"]),
        (format!("CLUSTER: elbe\n{text}"), &["another cluster: elbe"]),
        (text.replace("RawUsage", "Other"), &["listing:1", "RawUsage is missing"]),
        (text.replace("|64127|", "|64,127|"), &["listing:6", "'64,127'"]),
        (text[..text.find("|64127|").unwrap() + 4].into(), &["listing:6", "fields"]),
        (text.repeat(2), &["listing:14", "second listing"]),
        (text.lines().next().unwrap().into(), &["no associations"]),
        (String::new(), &["headings"]),
    ];
    for (text, words) in cases {
        audit(&sandbox, &text, "").refused(words);
    }
    sandbox.run("audit").refused(&["sshare is not on PATH", "--sshare"]);
    let rows = audit(&sandbox, &text.replace("u05", "u55"), "").exits(1).rows();
    assert_cause(row(&rows, &[("user", "u05")]), "mismatch", "not in the listing");
    assert_cause(row(&rows, &[("user", "u55")]), "mismatch", "not in the store");
}

#[test]
fn a_live_cluster_agrees_between_periods_with_long_names_and_resets() {
    let Some(mut lab) = Lab::start("fairtree", "2026-03-20T00:00:00") else { return };
    let twins = ["a-name-too-long-for-its-column-1", "a-name-too-long-for-its-column-2"];
    let setup = format!("sacctmgr -i add account {0} && sacctmgr -i add user u01,u02 account={0}", twins.join(","));
    lab.run(&format!("{setup} && sleep 0.5")).ok();
    lab.advance(10);
    lab.submit("u01", twins[0], 400, 30, "-n 2");
    lab.submit("u02", twins[1], 700, 30, "-n 4");
    lab.submit("u09", "robotics", 3000, 60, "-n 8");
    lab.submit("u10", "robotics", 3000, 60, "-n 3");
    let now = lab.advance(600);
    for (seconds, verdict) in [(300 - now % 300, "match"), (131, "explained")] {
        lab.advance(seconds);
        lab.pull();
        let live = lab.run("sfair audit --format json").ok().rows();
        assert_eq!(live[0]["verdict"], verdict, "{live:#?}");
        assert_eq!(lab.run("sshare -a -l | sfair audit --sshare - --format json").ok().rows(), live);
    }

    lab.run("sacctmgr -i modify account robotics set RawUsage=0").ok();
    lab.advance(700);
    let stale = lab.run("sfair audit --format json").exits(1).rows();
    assert_cause(row(&stale, &[("user", "u09")]), "mismatch", "sfair pull");
    lab.pull();
    let rows = lab.run("sfair audit --format json").exits(1).rows();
    assert_cause(row(&rows, &[("user", "u09")]), "mismatch", "RawUsage=0 on account robotics");
    lab.run("sfair audit --adopt").ok();
    for seconds in [0, 379, 2000] {
        lab.advance(seconds);
        lab.pull();
        lab.run("sfair audit").ok().says(&["Matches sshare", "adopted"]);
    }
}
