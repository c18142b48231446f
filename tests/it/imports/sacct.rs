use serde_json::json;

use super::{stored, totals};
use crate::support::{Lab, Recording, Sandbox, project};

fn imported(text: &str, flags: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("jobs", text);
    sandbox.run(&format!("import sacct jobs {flags}")).ok();
    sandbox
}

fn case(name: &str) -> Sandbox {
    imported(&std::fs::read_to_string(project("tests/data/cases").join(name)).unwrap(), "")
}

const TIMES: &str = "2026-03-02T09:00:00|2026-03-02T10:00:00";

#[test]
fn a_waiting_array_counts_as_its_tasks() {
    let sandbox = Sandbox::new();
    let rows = ["1_[1-5000]", "2_[0-15:4,20%2]", "3_[1-9,11,13-2...]", "4_7"]
        .map(|id| format!("{id}|a|ann|PENDING|Unknown|Unknown|1\n"));
    sandbox.write("jobs", format!("JobID|Account|User|State|Start|End|NCPUS\n{}", rows.concat()));
    sandbox
        .run("import sacct jobs --as-of 2026-03-02")
        .ok()
        .notes(&["cut a list of waiting tasks short (job 3_", "held"]);
    let tasks: Vec<_> = sandbox.all_runs().iter().map(|run| run["array_pending"].as_i64()).collect();
    assert_eq!(tasks, [Some(5000), Some(5), Some(11), None]);
}

#[test]
fn a_partition_with_capitals_finds_its_association_in_lower_case() {
    let sandbox = Sandbox::new();
    sandbox.write("tree", "Cluster - 'c'\nAccount - 'a'\nParent - 'a'\nUser - 'ann'\nUser - 'ann':Partition='gpu'\n");
    sandbox.write("slurm.conf", "ClusterName=c\nPriorityDecayHalfLife=0\nPartitionName=GPU\n");
    sandbox.write(
        "jobs",
        "JobID|Account|User|Partition|Start|End|NCPUS\n1|a|ann|GPU|2026-03-02T09:00:00|2026-03-02T10:00:00|2\n",
    );
    sandbox.run("import sacctmgr tree --slurm-conf slurm.conf").ok();
    sandbox.run("import sacct jobs").ok();
    let rows = sandbox.rows("shares");
    let usage =
        |partition| crate::support::row(&rows, &[("user", "ann"), ("partition", partition)])["raw_usage"].clone();
    assert_eq!([usage("gpu"), usage("")], [7200.0, 0.0]);
}

#[test]
fn memory_and_time_limits_are_kept() {
    assert_eq!(stored(&case("tres-unit-suffixes.psv"), "mem_mib"), ["900", "64000", "1572864", "1073741824"]);
    assert_eq!(stored(&case("timelimit-words.psv"), "time_limit_seconds"), ["-", "-", "-", "1209600"]);
    assert_eq!(stored(&case("no-value-sentinel.psv"), "tres_used"), ["", "energy=412300"]);
    let sizes = ["500Mc", "2.50Gn", "0n", "2147486648Mn", "16G", "2252800K", "0?"];
    let rows = sizes.iter().zip(1..).map(|(size, id)| format!("{id}|{TIMES}|1.50K|2|{size}|90|gpu:2\n"));
    let sandbox =
        imported(&rows.collect::<String>(), "--fields JobID,Start,End,NCPUS,NNodes,ReqMem,TimelimitRaw,AllocGRES");
    assert_eq!(stored(&sandbox, "mem_mib"), ["768000", "5120", "-", "4608000", "16384", "2200", "-"]);
    assert_eq!(stored(&sandbox, "cpus, nodes, gpus, time_limit_seconds")[0], "1536 2 2 5400");
}

#[test]
fn any_delimiter_gives_the_same_runs_with_or_without_a_header() {
    let recording = Recording::named("fairtree-26.05");
    let text = std::fs::read_to_string(recording.file(recording.last(), "sacct.psv")).unwrap();
    let (header, _) = text.split_once('\n').unwrap();
    let expected = imported(&text, "").all_runs();
    for (delimiter, ending) in [(",", ""), (";", ";"), ("\t", ""), ("^|^", "^|^"), (":", "")] {
        let line = |line: &str| format!("{}{ending}\n", line.splitn(24, '|').collect::<Vec<_>>().join(delimiter));
        let lines: Vec<String> = text.lines().map(line).collect();
        assert_eq!(imported(&lines.concat(), "").all_runs(), expected, "{delimiter}");
        let bare = imported(&lines[1..].concat(), &format!("--fields {}", header.replace('|', ",")));
        assert_eq!(totals(&bare, ""), totals(&imported(&text, ""), ""), "{delimiter} without a header");
    }
}

#[test]
fn free_text_stays_in_its_field() {
    let first = imported(&format!("JobName|JobID|Start|End|NCPUS\na\nb|c|1|{TIMES}|2\nplain|2|{TIMES}|2\n"), "");
    assert_eq!(stored(&first, "job_id, job_name"), ["1 a\nb|c", "2 plain"]);
    let last = imported(&format!("JobID|Start|End|NCPUS|JobName\n1|{TIMES}|2|a|b\nc\n2|{TIMES}|2|plain\n"), "");
    assert_eq!(stored(&last, "job_id, job_name"), ["1 a|b\nc", "2 plain"]);
    let header = "JobID|JobName|Account|User|Comment|Start|End|NCPUS";
    let (clean, unclear) = (format!("1|x|phys|ann|y|{TIMES}|2"), format!("2|a|b|phys|ann|c|d|{TIMES}|2"));
    let both = imported(&format!("{header}\n{clean}\n{unclear}\n"), "");
    assert_eq!(stored(&both, "job_name, account, \"user\""), ["x phys ann", "a|b phys ann"]);
    both.write("alone", format!("{header}\n{unclear}\n"));
    both.run("import sacct alone").refused(&["alone:2", "cannot be told which", "JobName"]);
}

#[test]
fn poorer_files_add_nothing_twice_and_blank_nothing() {
    let recording = Recording::named("fairtree-26.05");
    let text = std::fs::read_to_string(recording.file(recording.last(), "sacct.psv")).unwrap();
    let with = |names: &[&str]| {
        let rows = crate::support::psv(&text);
        let line = |row: &std::collections::BTreeMap<String, String>| {
            names.iter().map(|name| row[*name].as_str()).collect::<Vec<_>>().join("|") + "\n"
        };
        names.join("|") + "\n" + &rows.iter().map(line).collect::<String>()
    };
    let expected = imported(&text, "").all_runs();
    let poorer = [
        with(&["JobID", "Cluster", "Submit", "Start", "End", "NCPUS"]),
        with(&["JobIDRaw", "Cluster", "Start", "End", "NCPUS"]),
    ];
    for poor in &poorer {
        for [first, second] in [[poor, &text], [&text, poor]] {
            let sandbox = imported(first, "");
            sandbox.run("check").ok();
            sandbox.write("more", second);
            sandbox.run("import sacct more").ok();
            let differing: Vec<_> = sandbox.all_runs().into_iter().filter(|run| !expected.contains(run)).collect();
            assert_eq!((differing.first(), sandbox.all_runs().len()), (None, expected.len()), "{}", &first[..40]);
        }
    }
}

#[test]
fn a_file_with_one_of_the_two_ids_warns_of_arrays() {
    let sandbox = Sandbox::new();
    let file = |ids: &str, row: &str| format!("{ids}|Start|End|NCPUS\n{row}|{TIMES}|2\n");
    let (shown, raw, both) = (file("JobID", "5_1"), file("JobIDRaw", "6"), file("JobID|JobIDRaw", "7|7"));
    let import = |text: &str| {
        sandbox.write("jobs", text);
        sandbox.run("import sacct jobs").ok()
    };
    import(&shown).notes(&["no JobIDRaw", "count twice"]);
    import(&raw).notes(&["no JobID,", "count twice"]);
    import(&(raw + &both)).notes(&["no JobID,", "count twice"]);
    assert!(!import(&both).stderr.contains("count twice"));
}

#[test]
fn text_and_exact_times_meet_in_the_repeated_hour() {
    let header = "JobID|Submit|Start|End|Elapsed|NCPUS";
    // Submitted, started and ended in the second pass, which the text cannot show.
    let local = format!("{header}\n7|2026-10-25T02:10:00|2026-10-25T02:20:00|2026-10-25T02:30:00|00:10:00|2\n");
    let sandbox = Sandbox::new();
    sandbox.write("local", local);
    sandbox.run("import sacct local --timezone Europe/Berlin").ok().notes(&["hour that autumn repeats", "job 7"]);
    sandbox.write("exact", format!("{header}\n7|1792890600|1792891200|1792891800|00:10:00|2\n"));
    sandbox.run("import sacct exact").ok();
    assert_eq!(stored(&sandbox, "epoch(start)::bigint"), ["1792891200"]);
}

#[test]
fn a_flat_tree_grows_with_each_import() {
    let header = "JobID|Account|User|Start|End|NCPUS";
    let sandbox = imported(&format!("{header}\n1|phys|ann|{TIMES}|2\n"), "");
    sandbox.write("more", format!("{header}\n2|chem|bob|{TIMES}|6\n"));
    sandbox.run("import sacct more").ok().notes(&["flat one with equal shares"]);
    let rows = sandbox.rows("shares");
    let users: Vec<_> =
        rows.iter().filter(|row| row["user"] != "").map(|row| [&row["user"], &row["fairshare"]]).collect();
    assert_eq!(json!(users), json!([["bob", 0.5], ["ann", 1.0]]));
}

#[test]
fn json_of_later_releases_is_read() {
    let number = |number: i64| json!({"set": true, "infinite": false, "number": number});
    let job = |id: i64, state: &[&str], task| {
        json!({"job_id": id, "cluster": "c", "account": "a", "user": "u", "name": "a \"}] b", "state": {"current": state},
            "array": {"job_id": 5, "task_id": task, "task": ""}, "steps": [{"time": {"start": 1}, "steps": []}],
            "time": {"submission": 1000, "start": number(2000), "end": 5600, "limit": {"set": false, "infinite": true, "number": 0}},
            "tres": {"allocated": [{"type": "cpu", "name": "", "count": 4}, {"type": "gres", "name": "gpu:a100", "count": 2},
                {"type": "energy", "name": "", "count": -2}]}})
    };
    let jobs = [job(6, &["PENDING", "REQUEUED"], number(0)), job(7, &["COMPLETED"], number(1))];
    let sandbox = imported(&format!("{0:#}\n{0}", json!({"jobs": jobs, "errors": []})), "");
    let columns = "job_label, state, job_name, tres_alloc, time_limit_seconds";
    let expected = ["5_0 REQUEUED a \"}] b cpu=4,gres/gpu:a100=2 -", "5_1 COMPLETED a \"}] b cpu=4,gres/gpu:a100=2 -"];
    assert_eq!(stored(&sandbox, columns), expected);
    assert_eq!(totals(&sandbox, ""), [2.0, 28_800.0, 14_400.0]);
}

#[test]
fn the_best_command_and_json_agree_with_a_pull_on_a_live_cluster() {
    let Some(mut lab) = Lab::start("churn", "2026-06-01T00:00:00") else { return };
    lab.submit("u01", "a", 200, 30, "-n 3 -J a|b");
    lab.submit("u03", "b1", 100, 30, "-n 2 --array=1-3%2");
    lab.submit("u05", "b2", 5000, 100, "-n 1 --mem=1234");
    lab.advance(600);
    lab.pull();
    lab.run("eval \"$(sfair import sacct --best-command)\" > best; sacct -a -D -S 2026-05-01 --json > json").ok();
    let columns = "job_id, job_label, account, \"user\", partition, qos, state, job_name, submit, start, \"end\", \
                   tres_alloc, tres_req, time_limit_seconds, array_task_id";
    let expected = stored(&lab.sandbox, columns);
    assert!(expected.len() >= 5);
    for file in ["best", "json"] {
        assert_eq!(stored(&imported(&lab.sandbox.read(file), ""), columns), expected, "{file}");
        assert_eq!(lab.sandbox.rows(&format!("import sacct {file}"))[0]["runs_added"], 0);
    }
}
