use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::{Condvar, Mutex};

use serde_json::{Value, json};

use super::{Ran, Sandbox, not_installed, project, skipped};

/// How many clusters are running.
static RUNNING: Mutex<usize> = Mutex::new(0);
static ONE_STOPPED: Condvar = Condvar::new();

/// The right to run a cluster. There is one for each core, since more would starve each other into time-outs.
struct Turn;

impl Turn {
    fn wait() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        *ONE_STOPPED.wait_while(RUNNING.lock().unwrap(), |running| *running >= cores).unwrap() += 1;
        Self
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        *RUNNING.lock().unwrap() -= 1;
        ONE_STOPPED.notify_one();
    }
}

/// A live Slurm cluster on a stepped clock; see `tests/lab/README.md`.
pub struct Lab {
    /// Where its commands run. `store` in it is sfair's store.
    pub sandbox: Sandbox,
    root: String,
    process: Child,
    replies: BufReader<ChildStdout>,
    _turn: Turn,
}

impl Lab {
    /// Plays a scenario of `tests/lab/scenarios.py` up to a local time. `None` where the machine cannot run Slurm.
    pub fn start(scenario: &str, until: &str) -> Option<Self> {
        let succeeds = |line: &str| Command::new("sh").args(["-c", line]).output().unwrap().status.success();
        if !succeeds("unshare --net --uts --pid --fork --mount-proc true") {
            skipped("a live cluster needs root and namespaces");
            return None;
        }
        if !succeeds("test -x /usr/sbin/slurmctld") {
            not_installed("Slurm is not installed");
            return None;
        }
        let _turn = Turn::wait();
        // A launch can lose a race within Slurm, and time out.
        for _ in 0..3 {
            let sandbox = Sandbox::new();
            let mut command = Command::new(project("tests/lab/record"));
            command.args([scenario, "--until", until, "--serve"]).arg(sandbox.path("recording"));
            command.env("SFAIR", env!("CARGO_BIN_EXE_sfair"));
            let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            let mut replies = BufReader::new(process.stdout.take().unwrap());
            if let Some(ready) = reply(&mut replies) {
                return Some(Self {
                    sandbox,
                    root: ready["root"].as_str().unwrap().to_owned(),
                    process,
                    replies,
                    _turn,
                });
            }
            process.wait().unwrap();
        }
        lab_failed("it did not start")
    }

    fn ask(&mut self, request: Value) -> Value {
        writeln!(self.process.stdin.as_ref().unwrap(), "{request}").unwrap();
        reply(&mut self.replies).unwrap_or_else(|| lab_failed(&format!("it stopped on {request}")))
    }

    /// Runs a shell line as root, with Slurm's commands and `sfair` at hand. `$DB` is the database's URL.
    pub fn run(&mut self, line: &str) -> Ran {
        let binary = std::path::Path::new(env!("CARGO_BIN_EXE_sfair")).parent().unwrap().display();
        let url = format!("mysql://root@localhost/slurm_acct_db?socket={}/mysql.sock", self.root);
        let line =
            format!("export PATH='{binary}':$PATH SFAIR_STORE=store DB='{url}' LAB_ROOT='{}'; {line}", self.root);
        let reply = self.ask(json!({"run": ["sh", "-c", line], "cwd": self.sandbox.path("")}));
        let text = |key: &str| reply[key].as_str().unwrap().to_owned();
        Ran { code: reply["code"].as_i64().map(|code| code as i32), stdout: text("stdout"), stderr: text("stderr") }
    }

    /// Submits a job that ends `seconds` after it starts, and lets the scheduler act. The id is empty if it was refused.
    pub fn submit(&mut self, user: &str, account: &str, seconds: i64, limit_minutes: i64, options: &str) -> String {
        let arguments: Vec<Value> = [json!(user), json!(account), json!(seconds)]
            .into_iter()
            .chain(options.split_whitespace().map(Value::from))
            .collect();
        self.ask(json!({"submit": arguments, "limit": limit_minutes}))["job"].as_str().unwrap().to_owned()
    }

    /// Steps the clock, through the scenario's events and every calculation period on the way. Gives the new time.
    pub fn advance(&mut self, seconds: i64) -> i64 {
        self.ask(json!({"advance": seconds}))["now"].as_i64().unwrap()
    }

    /// Waits until slurmdbd has everything, then pulls.
    pub fn pull(&mut self) -> Ran {
        self.ask(json!({"flush": true}));
        self.run("sfair pull --db \"$DB\" --slurm-conf \"$SLURM_CONF\"").ok()
    }
}

/// The lab itself failed, so the test says nothing about sfair. `tests/run` looks for this line, and tries again.
fn lab_failed(why: &str) -> ! {
    println!("the lab failed in {}", std::thread::current().name().unwrap_or_default());
    panic!("the lab failed: {why}")
}

fn reply(replies: &mut impl BufRead) -> Option<Value> {
    serde_json::from_str(&replies.lines().next()?.unwrap()).ok()
}

impl Drop for Lab {
    fn drop(&mut self) {
        self.process.wait().unwrap();
    }
}
