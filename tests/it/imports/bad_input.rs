use std::io::Write;
use std::process::Command;

use super::totals;
use crate::support::{Ran, Recording, Sandbox, project};

const HEADER: &str = "JobID|JobName|User|Start|End|AllocTRES";
const GOOD: &str = "1|a|ann|2026-03-02T09:00:00|2026-03-02T10:00:00|cpu=2";

#[test]
fn a_bad_row_stops_the_import_unless_it_is_skipped() {
    let sandbox = Sandbox::new();
    sandbox.write("good", format!("{HEADER}\n{GOOD}\n"));
    sandbox.run("import sacct good --timezone Europe/Berlin").ok();
    let before = sandbox.store_content();
    let faults = [
        ("2|a|ann|noon|2026-03-02T10:00:00|cpu=2", "Start is 'noon'"),
        ("2|a|ann|2026-02-30T09:00:00|2026-03-02T10:00:00|cpu=2", "not a time"),
        ("2|a|ann|2026-03-29T02:30:00|2026-03-29T10:00:00|cpu=2", "the clocks skip in Europe/Berlin"),
        ("2|a|ann|2026-03-02T11:00:00|2026-03-02T10:00:00|cpu=2", "ends before it starts"),
        ("2|a|ann|2026-03-02T09:00:00|2026-03-02T10:00:00|cpu=many", "AllocTRES is 'cpu=many'"),
        ("2|a|ann|2026-03-02T09:00:00|2026-03-02T10:00:00|", "how many CPUs"),
        ("2|cut sho", "2 fields where 6 are expected"),
    ];
    let file = |bad: &str| format!("{HEADER}\n3{GOOD}\n{bad}\n4{GOOD}\n");
    for (bad, cause) in faults {
        sandbox.write("bad", file(bad));
        sandbox.run("import sacct bad").refused(&["bad:3", cause, "--skip-bad-rows"]);
        assert_eq!(sandbox.store_content(), before);
    }
    sandbox.write("bad", file(&faults.map(|(bad, _)| bad).join("\n")));
    sandbox.run("import sacct bad --skip-bad-rows").ok().notes(&["skipped: bad:3", "bad:9", "rows skipped: 7"]);
    assert_eq!(totals(&sandbox, "")[0], 3.0);
}

#[test]
fn each_kind_of_file_names_the_line_and_the_cause() {
    let record = "03/02/2026 09:00:00;E;1.srv;user=a start=1772438400";
    let faults = [
        ("sacct", "JobID|User|State\n".into(), "bad:1: usage cannot be counted without these fields: Start, End"),
        ("sacct", format!("{GOOD}\n"), "--fields"),
        ("sacct", "JobID        JobName  Partition\n".into(), "add -P"),
        ("sacct", "{\"jobs\": [\n{\"job_id\": 1, \"time\": {\"start\": \"x\"}}]}".into(), "bad:2: time.start is 'x'"),
        ("sacct", "{\"jobs\": [\n{\"job_id\": 1, \"ti".into(), "bad:2: the JSON is cut off"),
        ("sacct", "{\"errors\": [{\"description\": \"no server\"}], \"jobs\": []}".into(), "'no server'"),
        ("sacct", format!("{HEADER}\n{}\n", GOOD.replacen('1', "1.0", 1)), "only steps"),
        ("sacctmgr", "Cluster - 'c'\nParent - 'x'\n".into(), "bad:2: the parent 'x' is not defined"),
        ("sacctmgr", "Name|UsageFactor\nhigh|twice\n".into(), "bad:2: UsageFactor is 'twice'"),
        ("pbs", format!("{record}\n"), "bad:1: the record has no end"),
        ("pbs", format!("{record} end=1772442000 exec_vnode=(n:ncpus=x)\n"), "bad:1: exec_vnode is"),
        ("swf", "; Version: 2.2\n1 0 0 10\n".into(), "bad:2: the line has 4 fields"),
    ];
    let sandbox = Sandbox::new();
    for (kind, text, message) in faults {
        sandbox.write("bad", text);
        sandbox.run(&format!("import {kind} bad")).refused(&[message]);
    }
    assert!(sandbox.store_content().is_empty());
}

#[test]
fn a_file_of_the_wrong_kind_is_told_which_import_reads_it() {
    let (recording, sandbox) = (Recording::named("budgets-26.05"), Sandbox::new());
    let recorded = |name| recording.file(recording.last(), name);
    let files = [
        (recorded("slurm_acct_db.sql.gz"), "import dump"),
        (recorded("sacct.psv"), "import sacct "),
        (sandbox.write("json", "{\n \"jobs\": []\n}"), "import sacct "),
        (recorded("sacctmgr-dump.cfg"), "import sacctmgr"),
        (recorded("sacctmgr-assoc.psv"), "import sacctmgr"),
        (recorded("sacctmgr-qos.psv"), "import sacctmgr"),
        (project("tests/data/cases/rerun.pbs.log"), "import pbs"),
        (sandbox.write("trace", "; Version: 2.2\n"), "import swf"),
        (recorded("sshare.psv"), "audit --sshare"),
        (recorded("sreport-accounts.psv"), "reconcile --sreport"),
        (recording.folder.join("slurm.conf"), "--slurm-conf"),
    ];
    for (file, advice) in files {
        for kind in ["dump", "sacct ", "sacctmgr", "pbs", "swf"].iter().filter(|kind| !advice.ends_with(*kind)) {
            let refused = sandbox.run(&format!("import {kind} '{}'", file.display())).refused(&[]);
            assert!(refused.stderr.contains(advice), "{kind} {}: {}", file.display(), refused.stderr);
        }
    }
}

/// 2 GiB that begin with `start` and go on with `filler`, in a small gzip file.
fn bomb(start: &str, filler: u8) -> Vec<u8> {
    let packed = |bytes: &[u8]| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    };
    [packed(start.as_bytes()), packed(&vec![filler; 1 << 20]).repeat(2048)].concat()
}

#[test]
fn input_past_a_limit_is_refused_under_a_cap_on_memory_and_time() {
    let sandbox = Sandbox::new();
    let bombs = [
        ("sacct", bomb(&format!("{HEADER}\n1|"), b'x'), "line is longer than the limit of 16 MiB"),
        ("sacct", bomb("{\"jobs\": [{\"name\": \"", b'x'), "longer than the limit of 16 MiB"),
        ("sacct", bomb("{\"meta\": ", b'['), "deeper than the limit of 64 levels"),
        ("sacctmgr", bomb("Cluster - 'c'\n", b'x'), "limit of 16 MiB"),
        ("pbs", bomb("", b'x'), "limit of 16 MiB"),
        ("swf", bomb("", b'1'), "limit of 16 MiB"),
    ];
    for (kind, bytes, message) in bombs {
        sandbox.write("bomb.gz", bytes);
        let capped = format!("ulimit -d 400000; ulimit -t 20; exec \"$0\" import {kind} bomb.gz --store store");
        let mut command = Command::new("sh");
        command.args(["-c", &capped, env!("CARGO_BIN_EXE_sfair")]).current_dir(sandbox.path("")).env("TZ", "UTC");
        Ran::from(command.output().unwrap()).refused(&[message]);
    }
}
