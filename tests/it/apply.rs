//! `apply` and `rollback` on a live Slurm.

use crate::support::{Lab, assert_near, row};

const HOUR: i64 = 3600;
/// Without waiting for slurmctld to report its jobs.
const PULL: &str = "sfair pull --db $DB --cluster brook --slurm-conf $SLURM_CONF";
pub const SHOW: &str = "sacctmgr -nP show assoc WOPLimits format=cluster,account,user,partition,fairshare,priority,grptresmins,grpjobs,grptres";

/// As sfair 0.1 wrote it.
const PLAN_OF_FORMAT_1: &str = r#"# A plan for `sfair apply` and `sfair rollback`, which refuse it if it was edited.
format_version = 1
checksum = "a247b19d"
ages_from = "2026-12-26T13:01:55Z"
associations = 2
cluster = "brook"
kind = "shares"
source = "s.csv"

changes = [
  { account = "p20", setting = "Fairshare", before = 1, after = 4 },
]
"#;

/// The `bare` scenario after these `sacctmgr` lines.
pub fn lab(lines: &str) -> Option<Lab> {
    let mut lab = Lab::start("bare", "2026-03-01T00:00:00")?;
    lab.sandbox.write("setup", format!("{}\n", lines.trim()));
    lab.run("sacctmgr -i < setup && sleep 0.5").ok();
    Some(lab)
}

/// A normalised factor of a pending job: `%b` is the association's, `%f` fairshare.
pub fn sprio(lab: &mut Lab, job: &str, factor: &str) -> f64 {
    lab.run(&format!("sprio -h -j {job} -o {factor}")).ok().stdout.trim().parse().unwrap()
}

pub fn state(lab: &mut Lab, job: &str) -> String {
    lab.run(&format!("squeue -h -j {job} -o '%T %r'")).ok().stdout.trim().to_owned()
}

/// Steps the clock until the scheduler has started a job.
pub fn next_start(lab: &mut Lab) {
    let is_running = |lab: &mut Lab| lab.run("sleep 0.2; squeue -h -t running").ok().stdout.contains(" R ");
    assert!((0..100).any(|_| lab.advance(5) > 0 && is_running(lab)), "no job started");
    lab.advance(1);
}

pub fn set_weights(lab: &mut Lab, fairshare: u32, assoc: u32) {
    let lines = format!("PriorityWeightFairshare={fairshare}\\nPriorityWeightAssoc={assoc}\\n");
    lab.run(&format!(
        "sed -i /^PriorityWeight/d $SLURM_CONF && printf '{lines}' >> $SLURM_CONF && scontrol reconfigure"
    ))
    .ok();
}

#[test]
fn exported_factors_reach_sprio_and_are_rolled_back() {
    let Some(mut lab) = lab("
add account p-climate fairshare=36 GrpTRESMins=cpu=216000
add account p-fusion,p-idle fairshare=360 GrpTRESMins=cpu=2160000
add user u01 account=p-climate fairshare=parent
add user u02,u03 account=p-fusion fairshare=parent
modify user u03 set priority=7")
    else {
        return;
    };
    lab.submit("u01", "p-climate", 45 * HOUR, 3000, "-n 40");
    lab.submit("u02", "p-fusion", 45 * HOUR, 3000, "-n 8");
    // On a busy machine the scheduler needs longer, and both jobs must have ended when the plan is made.
    assert!((0..100).any(|_| lab.advance(1) > 0 && lab.run("squeue -h -t PENDING").ok().stdout.is_empty()));
    lab.advance(46 * HOUR);
    lab.run("scontrol update node=n1,n2 state=drain reason=test").ok();
    let [climate, fusion] =
        [("u01", "p-climate"), ("u02", "p-fusion")].map(|(user, account)| lab.submit(user, account, 60, 5, "-n 1"));
    lab.pull();
    let before = lab.run(SHOW).ok().stdout;

    lab.run("sfair plan shares --formula budget --out shares.plan && sfair apply shares.plan --yes").ok();
    lab.advance(HOUR);
    assert_near(&sprio(&mut lab, &climate, "%f").into(), 0.75, 1e-3);
    assert_near(&sprio(&mut lab, &fusion, "%f").into(), 1.0 - 360.0 / 72_000.0, 1e-3);

    lab.run("sfair plan priority --formula budget --out priority.plan")
        .ok()
        .says(&["hide the account's: user u03 in p-fusion (7)"]);
    lab.run("sfair apply priority.plan").refused(&["--yes"]);
    lab.run("sfair apply priority.plan --yes").ok().says(&["Applied 4 changes"]).notes(&["PriorityWeightAssoc=100000"]);
    lab.run("sfair apply priority.plan --yes").ok().says(&["Nothing to change"]);
    set_weights(&mut lab, 0, 100_000);
    for hours in [1, 60] {
        lab.advance(hours * HOUR);
        assert_near(&sprio(&mut lab, &climate, "%b").into(), 0.75, 1e-4);
    }

    lab.run(PULL).ok();
    lab.run("sfair plan priority --formula budget").ok().says(&["0 changes"]);
    let planned = lab.run("sfair plan priority --formula classic --format json").ok().rows();
    let from_true_shares = (-(1800.0 / 2160.0) / (36.0 / 757.0_f64)).exp2();
    assert_near(&row(&planned, &[("account", "p-climate"), ("user", "")])["wanted"], from_true_shares, 1e-7);
    lab.run("sfair explain u01 --vs u02").ok().says(&[
        "The factor in force for your jobs is 0.7",
        "exported from the budget formula",
        "goes before you",
    ]);
    lab.run("sfair me --user u01 && sfair check").ok().says(&["The factor in force for your jobs is 0.7"]);
    let audit = lab.run("sfair audit").ok().says(&["exported priorities are stale"]);
    assert!(!audit.stdout.contains("no weight"), "{}", audit.stdout);

    lab.run("sfair rollback priority.plan --yes").ok().notes(&["no fairshare at all"]);
    lab.run("sfair rollback shares.plan --yes").ok();
    assert_eq!(lab.run(SHOW).ok().stdout, before);
    lab.run("sfair rollback shares.plan --yes").ok().says(&["Nothing to roll back"]);
}

#[test]
fn bought_hours_go_first_and_stay_stopped_once_spent() {
    let Some(mut lab) = lab("
add account buyer
add account other GrpTRESMins=cpu=600000,mem=2048000000
add user u01 account=buyer
add user u02 account=other")
    else {
        return;
    };
    set_weights(&mut lab, 0, 100_000);
    lab.sandbox.write("budgets.csv", "account,hours,period,from\nbuyer,300,once,2026-03-01\nother,9000,month,\n");
    lab.sandbox.write("sfair.toml", "[export]\nboost = 2\n");
    let before = lab.run(SHOW).ok().stdout;
    let whole = "-n 128 -N 2";
    lab.submit("u01", "buyer", HOUR, 90, whole);
    let other = lab.submit("u02", "other", HOUR, 90, whole);
    lab.advance(60);
    let bought = lab.submit("u01", "buyer", 3 * HOUR, 200, whole);
    lab.run(PULL).ok();
    let export =
        |what: &str| format!("sfair plan {what} --budgets budgets.csv --out p.plan && sfair apply p.plan --yes");
    lab.run(&export("priority --formula budget")).ok().says(&["bought hours: buyer"]);
    lab.advance(HOUR);
    next_start(&mut lab);
    assert_eq!([&bought, &other].map(|job| state(&mut lab, job).starts_with("RUNNING")), [true, false]);

    lab.advance(3 * HOUR);
    // The store has not seen the job that spent the budget, but Slurm's counter has.
    lab.run(&export("limits")).ok().says(&["unset -> 0", "taken off as use since the pull: buyer"]);
    lab.pull();
    lab.run(&export("limits")).ok().says(&["0 (as now)"]);
    let held = lab.submit("u01", "buyer", 60, 5, "-n 1");
    lab.advance(4 * 24 * HOUR);
    assert_eq!(state(&mut lab, &held), "PENDING AssocGrpJobsLimit");

    lab.run(PULL).ok();
    let budgets = lab.run("sfair budgets --format json").rows();
    assert_eq!(row(&budgets, &[("account", "other"), ("tres", "cpu")])["budget_hours"], 10_000.0);
    assert!(budgets.iter().all(|budget| budget["account"] != "buyer"), "{budgets:?}");
    lab.run("sfair rollback --all --yes").ok();
    assert_eq!(lab.run(SHOW).ok().stdout, before);
}

/// An account's `GrpTRESMins` less its `GrpTRESRaw`, as `sshare` shows them, in CPU-minutes.
pub fn headroom(lab: &mut Lab, account: &str) -> i64 {
    let listing = lab.run(&format!("sleep 0.5; sshare -nP -A {account} -o GrpTRESMins,GrpTRESRaw")).ok().stdout;
    let cpu = |list: &str| list.split(',').find_map(|tres| tres.strip_prefix("cpu=")?.parse::<i64>().ok()).unwrap();
    let (limit, counter) = listing.lines().next().unwrap().split_once('|').unwrap();
    cpu(limit) - cpu(counter)
}

/// Runs a job for a whole number of hours, and steps on until Slurm has counted all of it.
pub fn run_job(lab: &mut Lab, user: &str, account: &str, cpus: i64, hours: i64) -> String {
    let job = lab.submit(user, account, hours * HOUR, 24 * 60, &format!("-n {cpus}"));
    next_start(lab);
    lab.advance((hours + 1) * HOUR);
    job
}

/// slurmctld reads `AccountingStorageEnforce` only when it starts.
pub fn restart_enforcing(lab: &mut Lab, words: &str) {
    lab.run(&format!(
        "sed -i 's/^AccountingStorageEnforce=.*/AccountingStorageEnforce={words}/' $SLURM_CONF
         scontrol shutdown slurmctld; flock $LAB_ROOT/slurmctld.pid true; sleep 1
         slurmctld -i && until scontrol ping | grep -q UP; do sleep 0.1; done
         kill -HUP $(cat $LAB_ROOT/slurmd-*.pid)
         until [ \"$(sinfo -h -o %t | sort -u)\" = idle ]; do sleep 0.1; done"
    ))
    .ok();
}

#[test]
fn after_an_apply_the_limit_less_the_live_counter_is_the_true_balance() {
    let Some(mut lab) =
        lab("add account a,b,c\nadd user u01 account=a\nadd user u02 account=b\nadd user u03 account=c")
    else {
        return;
    };
    lab.sandbox.write(
        "budgets.csv",
        "account,hours,period,from\na,1000,once,2026-03-01\nb,500,once,2026-03-01\nc,100,once,2026-03-01\n",
    );
    lab.sandbox.write("sfair.toml", "budgets = 'budgets.csv'\n[export]\nkill_jobs = true\n");
    let export = "sfair plan limits --out p.plan && sfair apply p.plan --yes";
    let assert_balances = |lab: &mut Lab, hours: [i64; 2]| {
        for (account, hours) in ["a", "b"].into_iter().zip(hours) {
            // A job's recorded end can be a few seconds late.
            assert_near(&headroom(lab, account).into(), hours as f64 * 60.0, 3.0);
        }
    };

    // Slurm counts nothing of this job, and the store never hears that limits were not enforced.
    restart_enforcing(&mut lab, "associations");
    run_job(&mut lab, "u01", "a", 10, 5);
    restart_enforcing(&mut lab, "associations,limits,qos");
    run_job(&mut lab, "u02", "b", 20, 3);
    lab.pull();
    lab.run("sshare -nP -A a -o GrpTRESRaw").ok().says(&["cpu=0,"]);
    let offline = "env PATH=/nowhere \"$(command -v sfair)\" plan limits --out p.plan";
    lab.run(offline).ok().says(&["live counters were not read (sshare is not on PATH)"]);
    lab.run("sfair apply p.plan --yes").refused(&["not those that the limits were built on: a has 0 cpu minutes"]);
    assert!(!lab.run(export).ok().stdout.contains("WARNING"));
    assert_balances(&mut lab, [950, 440]);

    // A reset between the plan and its apply, which the config file does not record.
    lab.advance(6 * HOUR);
    lab.run(&format!("{PULL} && sfair plan limits --out p.plan")).ok();
    lab.run("sacctmgr -i modify account b set RawUsage=0; sleep 0.5").ok();
    lab.run("sfair apply p.plan --yes").refused(&["b has 0 cpu minutes"]);
    lab.run(export).ok();
    assert_balances(&mut lab, [950, 440]);

    // A store that was first filled after a purge. Slurm's counter still holds the purged job.
    let purged = run_job(&mut lab, "u01", "a", 30, 2);
    run_job(&mut lab, "u01", "a", 10, 1);
    // What was used since the pull is not granted again, but for what has decayed of it in the last two hours.
    run_job(&mut lab, "u03", "c", 30, 1);
    lab.run(export).ok().says(&["taken off as use since the pull"]);
    assert_near(&headroom(&mut lab, "c").into(), 71.0 * 60.0, 60.0);
    lab.pull();
    let purge = format!("delete from brook_job_table where id_job <= {purged}");
    lab.run(&format!("mariadb -S $LAB_ROOT/mysql.sock slurm_acct_db -e '{purge}' && rm -r store")).ok();
    run_job(&mut lab, "u01", "a", 20, 1);
    lab.pull();
    let since = lab.run("date -d '-3 hours' +%FT%T").ok().stdout;
    lab.sandbox.write("budgets.csv", format!("account,hours,period,from\na,25,once,{since}"));
    lab.run(export).ok();
    assert_near(&headroom(&mut lab, "a").into(), 5.0 * 60.0, 3.0);
}

/// Slurm's own sacctmgr, which stops with `fault` when it comes to the user u02.
fn interrupting(lab: &mut Lab, fault: &str, line: &str) -> crate::support::Ran {
    let real = lab.run("command -v sacctmgr").ok().stdout;
    lab.sandbox.write(
        "bin/sacctmgr",
        format!("#!/bin/sh\ncase \"$*\" in *name=u02*) {fault};; esac\nexec {} \"$@\"\n", real.trim()),
    );
    lab.run(&format!("chmod +x bin/sacctmgr; PATH=$PWD/bin:$PATH {line}"))
}

#[test]
fn an_apply_is_refused_whole_or_can_be_finished_or_undone() {
    let Some(mut lab) = lab("
add cluster other
add account p[01-20] cluster=brook,other
add user u01,u02 account=p01 cluster=brook,other
add user u02 account=p01 partition=gpu cluster=brook fairshare=parent
add coordinator account=p01 names=u01")
    else {
        return;
    };
    lab.run(PULL).ok();
    let before = lab.run(SHOW).ok().stdout;
    let accounts: String = (1..=20).map(|n| format!("p{n:02},,{}\n", n + 100)).collect();
    lab.sandbox.write("shares.csv", format!("account,user,shares\n{accounts}p01,u02,5\n"));
    lab.sandbox.write("one.csv", "account,shares\np01,3\n");
    lab.run("sfair plan shares --values shares.csv --out p.plan").ok().says(&["22 changes"]);

    lab.run("sacctmgr -i modify account p07 cluster=brook set fairshare=9").ok();
    lab.run("sfair apply p.plan --yes").refused(&["Fairshare of p07 is 9, not 1"]);
    lab.run("sacctmgr -i modify account p07 cluster=brook set fairshare=1").ok();
    lab.sandbox.write("strict.toml", "[export]\nmax_changed_percent = 50\nmax_age_hours = 1\n");
    lab.advance(2 * HOUR);
    lab.run("sfair apply p.plan --yes --config strict.toml").refused(&["stale", "changes 22 of 25 associations"]);
    lab.run("cp \"$(command -v sfair)\" . && chmod -R a+rwX .").ok();
    for (uid, cause) in [(20000, "u01 coordinates only p01"), (20001, "nothing was changed")] {
        let line = format!("setpriv --reuid {uid} --regid {uid} --clear-groups ./sfair apply p.plan --yes");
        lab.run(&format!("{line}; code=$?; chmod -R a+rwX .; exit $code")).refused(&[
            cause,
            "permission",
            "AdminLevel=Operator",
        ]);
    }
    assert_eq!(lab.run(SHOW).ok().stdout, before);

    lab.sandbox.write("old.plan", PLAN_OF_FORMAT_1);
    lab.run("sfair apply old.plan --yes").refused(&["format 1", "--force"]);
    lab.run("sfair apply old.plan --yes --force").ok().says(&["Applied 1 change"]);
    lab.run(SHOW).ok().says(&["brook|p20|||4|"]);
    lab.run("sfair rollback old.plan --yes").ok();

    // Debian's Slurm is older than 24.05, so only the release that slurmdbd reports is made up.
    lab.run("sacctmgr -i add account sub1,sub2 parent=p01 cluster=brook priority=500000").ok();
    lab.sandbox.write("two.csv", "account,fairshare\nsub1,0.25\nsub2,0.75\n");
    let (real, set_up) = (lab.run("command -v sacctmgr").ok().stdout, lab.run(SHOW).ok().stdout);
    let newer = format!(
        "[ \"$*\" = 'show config' ] && {{ {0} show config | sed 's/= 22.05/= 24.05/'; exit; }}; exec {0} \"$@\"",
        real.trim()
    );
    lab.sandbox.write("newer/sacctmgr", format!("#!/bin/sh\n{newer}\n"));
    let apart = "export SFAIR_STORE=apart; sacctmgr -i modify user root cluster=brook set priority=1000000";
    lab.run(&format!(
        "{apart}; {PULL}; sfair plan priority --values two.csv --out two.plan; chmod -R a+rwx newer apart"
    ))
    .ok();
    let line = "setpriv --reuid 20000 --regid 20000 --clear-groups ./sfair apply two.plan --yes --store apart";
    lab.run(&format!("PATH=$PWD/newer:$PATH {line}"))
        .refused(&["nothing was changed", "from Slurm 24.05 has no permission to raise the Priority of sub2"]);
    lab.run("sacctmgr -i modify user root cluster=brook set priority=-1").ok();
    assert_eq!(lab.run(SHOW).ok().stdout, set_up);
    lab.run(line).ok().says(&["Applied 2 changes"]);
    lab.run("sacctmgr -i delete account sub1,sub2").ok();

    // The killed process leaves a child that has yet to write.
    interrupting(&mut lab, "kill -9 $PPID; sleep 1", "sfair apply p.plan --yes").exits(137);
    lab.run("sfair rollback p.plan --yes").ok();
    assert_eq!(lab.run(SHOW).ok().stdout, before);

    interrupting(&mut lab, "echo lost >&2; exit 1", "sfair apply p.plan --yes")
        .refused(&["stopped after 20 of 22", "lost"]);
    lab.run("sfair apply p.plan --yes").ok().says(&["Applied 2 changes"]);
    lab.run(SHOW).ok().says(&["brook|p01|u01||1|", "brook|p01|u02|gpu|5|", "other|p01|u02||1|", "other|p20|||1|"]);

    // No pull has seen the first plan, yet the second starts from its values.
    lab.run("sfair plan shares --values one.csv --out q.plan --commands | sh").ok();
    lab.run("sfair apply q.plan --yes").ok().says(&["Nothing to change"]);
    lab.run("sfair rollback p.plan --yes").refused(&["Fairshare of p01 is 3, not 101"]);
    lab.run("sacctmgr -i modify account p07 cluster=brook set fairshare=9").ok();
    lab.run("sfair rollback --all --yes").refused(&["p07 is 9"]);
    lab.run("sfair rollback --all --yes --keep-changed").ok().notes(&["p07"]);
    assert_eq!(lab.run(SHOW).ok().stdout, before.replace("brook|p07|||1|", "brook|p07|||9|"));
}
