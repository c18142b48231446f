use super::{report_pages, stored, totals};
use crate::support::{Sandbox, assert_near, row};

const TRACE: &str = "; UnixStartTime: 1000000000
; TimeZoneString: Europe/Stockholm
; MaxProcs: 10
1    0  60 3600  4 -1 -1  4 7200 2048  1 1 1 -1 1 -1 -1 -1
2  100  -1 1000  2 -1 -1 -1   -1   -1  0 2 2 -1 1 -1 -1 -1
3  200  50   -1 -1 -1 -1  8  600   -1  5 2 2 -1 1 -1 -1 -1
4  300   0  300  1 -1 -1  1   -1   -1  1 1 1 -1 1 -1 -1 -1
4  300   0  100  1 -1 -1  1   -1   -1  2 1 1 -1 1 -1 -1 -1
4   -1  50  200  1 -1 -1  1   -1   -1  3 1 1 -1 1 -1 -1 -1
5  400   0  100  1 -1 -1  1   -1   -1  2 1 1 -1 1 -1 -1 -1
5   -1  50  200  1 -1 -1  1   -1   -1  3 1 1 -1 1 -1 -1 -1
";

#[test]
fn a_trace_becomes_runs_a_flat_tree_and_a_capacity() {
    let sandbox = Sandbox::new();
    sandbox.write("trace.swf", TRACE);
    sandbox.run("import swf trace.swf").ok().notes(&["flat one with equal shares"]).says(&["2001-09-09 04:47"]);
    sandbox.run("import swf trace.swf").ok();
    assert_eq!(totals(&sandbox, ""), [5.0, 14_400.0 + 2000.0 + 300.0 + 300.0, 0.0]);
    let expected = [
        "COMPLETED 60 8 7200",
        "FAILED 100 - -",
        "CANCELLED - - 600",
        "COMPLETED 300 - -",
        "PREEMPTED 400 - -",
        "COMPLETED 550 - -",
    ];
    assert_eq!(stored(&sandbox, "state, epoch(start)::bigint - 1000000000, mem_mib, time_limit_seconds"), expected);
    let rows = sandbox.rows("shares --formula capacity-to-date --half-life 0");
    assert_near(&row(&rows, &[("user", "user2")])["norm_usage"], 2000.0 / 36_600.0, 1e-9);
    sandbox.run("explain user1").ok().says(&["group1", "job 1"]);
    sandbox.run("report --out report").ok();
    // Only the note on the settings that stand in may name Slurm.
    let pages = report_pages(&sandbox).to_lowercase();
    let mut others = pages.lines().filter(|line| !line.contains("assuming slurm"));
    assert_eq!(others.find(|line| line.contains("slurm") || line.contains("sshare")), None);
    assert!(pages.contains("fair-tree, lowest user"));
}
