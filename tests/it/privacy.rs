//! Who can read what sfair writes.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use crate::support::{Recording, Sandbox, skipped};

const OTHERS_READ: u32 = 0o004;
const GROUP_READS: u32 = 0o040;

/// `monthly`, with lines added to slurm.conf, and with a slurmdbd.conf beside it unless that is `None`.
fn site(slurm_conf: &str, slurmdbd_conf: Option<&str>, config: &str) -> Sandbox {
    let (recording, sandbox) = (Recording::named("monthly-26.05"), Sandbox::new());
    sandbox.write("slurm.conf", fs::read_to_string(recording.folder.join("slurm.conf")).unwrap() + slurm_conf);
    slurmdbd_conf.map(|text| sandbox.write("slurmdbd.conf", format!("StoragePass=s3cr3t\n{text}")));
    sandbox.write("sfair.toml", config);
    sandbox.write("rates.csv", "tres,rate\ncpu,1\n");
    let (dump, snapshot) = (recording.file(recording.last(), "slurm_acct_db.sql.gz"), recording.last());
    let import = format!(
        "import dump '{}' --slurm-conf slurm.conf --timezone {} --as-of {}",
        dump.display(),
        recording.timezone,
        snapshot.time
    );
    let lines = [
        &import,
        "nightly --no-pull --out www",
        "report --out report",
        "statement --month 2026-02 --close --rates rates.csv --out pages --xlsx all.xlsx",
        "plan priority --formula budget --out budget.plan",
        "budgets --write-sheet draft.csv",
    ];
    for line in lines {
        sandbox.run(line).ok();
    }
    sandbox
}

const WRITTEN: [&str; 8] =
    ["store", "store/statements", "www", "report", "pages", "all.xlsx", "budget.plan", "draft.csv"];

/// Whether those whom the `bit` is for can reach and read any file at or below `path`.
fn is_open(path: &Path, bit: u32) -> bool {
    let mode = fs::metadata(path).unwrap().mode();
    match fs::read_dir(path) {
        Ok(mut entries) => mode & (bit >> 2) != 0 && entries.any(|entry| is_open(&entry.unwrap().path(), bit)),
        Err(_) => mode & bit != 0,
    }
}

fn open_to(sandbox: &Sandbox, bit: u32) -> BTreeSet<&'static str> {
    WRITTEN.into_iter().filter(|name| is_open(&sandbox.path(name), bit)).collect()
}

#[test]
fn everything_is_closed_unless_both_of_slurms_files_were_seen_to_hide_nothing() {
    for (slurm_conf, slurmdbd_conf) in [("PrivateData=jobs\n", Some("")), ("", Some("PrivateData=usage\n")), ("", None)]
    {
        let sandbox = site(slurm_conf, slurmdbd_conf, "");
        assert_eq!(
            [open_to(&sandbox, OTHERS_READ), open_to(&sandbox, GROUP_READS)],
            [BTreeSet::new(), BTreeSet::new()]
        );
        assert!(sandbox.store_content().iter().all(|(_, bytes)| !String::from_utf8_lossy(bytes).contains("s3cr3t")));
    }
}

#[test]
fn money_is_closed_even_where_slurm_hides_nothing() {
    let sandbox = site("", Some(""), "");
    if !is_open(&sandbox.path("sfair.toml"), OTHERS_READ) {
        return skipped("the umask closes every file");
    }
    assert_eq!(open_to(&sandbox, OTHERS_READ), BTreeSet::from(["store", "www", "report", "budget.plan", "draft.csv"]));

    // The site turns PrivateData on, and the next night closes what earlier ones wrote.
    sandbox.write("slurm.conf", sandbox.read("slurm.conf") + "PrivateData=usage\n");
    let recording = Recording::named("monthly-26.05");
    sandbox
        .run(&format!(
            "import dump '{}' --slurm-conf slurm.conf",
            recording.file(recording.last(), "slurm_acct_db.sql.gz").display()
        ))
        .ok();
    sandbox.run("nightly --no-pull --out www").ok();
    assert!(open_to(&sandbox, OTHERS_READ).is_disjoint(&BTreeSet::from(["store", "www"])));
}

#[test]
fn the_read_group_can_read_all_and_no_one_else_anything() {
    let group = if uzers::get_current_uid() == 0 { 4242 } else { uzers::get_current_gid() };
    let sandbox = site("PrivateData=jobs\n", None, &format!("read_group = '{group}'\n"));
    assert_eq!(
        [open_to(&sandbox, OTHERS_READ), open_to(&sandbox, GROUP_READS)],
        [BTreeSet::new(), BTreeSet::from(WRITTEN)]
    );
    for name in ["store/current/manifest.json", "www/latest/index.html", "www/sfair.prom", "pages/p-fusion.html"] {
        let path = sandbox.path(name).canonicalize().unwrap();
        for step in path.ancestors().take_while(|step| *step != sandbox.path("").canonicalize().unwrap()) {
            let found = fs::metadata(step).unwrap();
            assert!(
                found.mode() & OTHERS_READ != 0 || (found.gid() == group && found.mode() & GROUP_READS != 0),
                "{step:?}"
            );
        }
    }
    sandbox.write("sfair.toml", "read_group = 'no-such-group'\n");
    sandbox.run("nightly --no-pull --out www").refused(&["read_group", "no-such-group"]);
}

#[test]
fn a_folder_that_holds_other_files_keeps_its_mode() {
    let (recording, sandbox) = (Recording::named("monthly-26.05"), Sandbox::new());
    sandbox.write("store/notes.txt", "");
    fs::set_permissions(sandbox.path("store"), PermissionsExt::from_mode(0o755)).unwrap();
    recording.import_into(&sandbox, recording.last());
    assert_eq!(fs::metadata(sandbox.path("store")).unwrap().mode() & 0o777, 0o755);
    assert!(!is_open(&sandbox.path("store/generations"), OTHERS_READ));
}

#[test]
fn a_private_explanation_names_no_one_else_in_any_format() {
    let sandbox = Recording::named("monthly-26.05").imported();
    sandbox.write("budgets.csv", "account,hours,period\np-fusion,3600,month\np-optics,10,month\np-gone,5,month\n");
    for format in ["table", "json", "csv"] {
        for config in ["", "budgets = 'budgets.csv'"] {
            sandbox.write("sfair.toml", config);
            let ran = sandbox.run(&format!("explain u04 --private --format {format}"));
            let all = ran.stdout + &ran.stderr;
            assert!(
                !["p-optics", "p-lingua", "p-gone", "p-climate", "u03", "u08", "job 148"]
                    .iter()
                    .any(|name| all.contains(name)),
                "{all}"
            );
        }
    }
}
