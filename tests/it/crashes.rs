//! Whatever happens to a write, the store is the old one or the new one.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::time::Instant;

use serde_json::Value;

use crate::support::{Database, Ran, Recording, Sandbox, Server, skipped};

/// A store of an early snapshot, and a database that has moved on.
struct Scene<'a> {
    database: Database<'a>,
    pristine: Sandbox,
    pull: String,
    old: Vec<Value>,
    new: Vec<Value>,
}

const USAGE: &str = "usage --by month,user";

impl<'a> Scene<'a> {
    fn new(server: &'a Server) -> Self {
        let (recording, database) = (Recording::named("monthly-22.05"), server.database());
        database.sql(&recording.sql(recording.last()));
        database.add_jobs("elbe", 1000, 3000, 1_772_200_000);
        let pristine = recording.imported_at(&recording.snapshots[0]);
        let pull = format!("pull --as-of 2026-03-12T12:00 --db '{}'", database.url());
        let mut scene = Self { old: pristine.rows(USAGE), new: Vec::new(), database, pristine, pull };
        let clean = scene.sandbox();
        clean.run(&scene.pull).ok();
        scene.new = clean.rows(USAGE);
        assert_ne!(scene.old, scene.new);
        scene
    }

    fn sandbox(&self) -> Sandbox {
        let sandbox = Sandbox::new();
        assert!(
            Command::new("cp")
                .arg("-a")
                .arg(self.pristine.path("store"))
                .arg(sandbox.path("store"))
                .status()
                .unwrap()
                .success()
        );
        sandbox
    }

    #[track_caller]
    fn assert_recovers(&self, sandbox: &Sandbox) {
        let found = sandbox.rows(USAGE);
        assert!(found == self.old || found == self.new, "neither the old store nor the new: {found:?}");
        sandbox.run("check").ok();
        sandbox.run(&self.pull).ok();
        assert_eq!(sandbox.rows(USAGE), self.new);
    }
}

#[test]
fn a_pull_or_import_can_be_killed_at_any_moment() {
    let scene = Scene::new(Server::shared());
    let dump = scene.database.server.client("mariadb-dump").arg(&scene.database.name).output().unwrap().stdout;
    let import = format!("import dump --as-of 2026-03-12T12:00 '{}'", scene.pristine.write("dump.sql", dump).display());
    let mut random = fastrand::Rng::with_seed(8);
    for command in [&scene.pull, &import] {
        let (sandbox, began) = (scene.sandbox(), Instant::now());
        sandbox.run(command).ok();
        let whole = began.elapsed();
        for _ in 0..6 {
            let sandbox = scene.sandbox();
            let mut child = sandbox.command(command).stdout(Stdio::null()).spawn().unwrap();
            // Most of the writing is near the end.
            std::thread::sleep(whole.mul_f64(1.05 * random.f64().sqrt()));
            child.kill().unwrap();
            child.wait().unwrap();
            scene.assert_recovers(&sandbox);
        }
    }
}

#[test]
fn a_kill_at_each_step_of_the_commit_leaves_a_whole_store() {
    let scene = Scene::new(Server::shared());
    for (calls, nth) in [("/^link", 1), ("/^symlink", 1), ("/^rename", 1), ("/^rename", 2), ("fsync", 1), ("fsync", 9)]
    {
        let sandbox = scene.sandbox();
        let mut traced = Command::new("strace");
        traced.args([
            "-o",
            "/dev/null",
            "-e",
            &format!("inject={calls}:signal=KILL:when={nth}"),
            env!("CARGO_BIN_EXE_sfair"),
            "--store",
        ]);
        let ran = Ran::from(
            traced
                .arg(sandbox.path("store"))
                .args(shlex::split(&scene.pull).unwrap())
                .output()
                .expect("strace, which tests/run installs"),
        );
        if ran.stderr.contains("ptrace") {
            return skipped("this machine does not allow tracing");
        }
        assert_eq!(ran.code, None, "not killed at {calls} {nth}: {ran:?}");
        scene.assert_recovers(&sandbox);
    }
}

#[test]
fn a_full_disk_loses_nothing() {
    if !Command::new("unshare").args(["-rm", "true"]).output().unwrap().status.success() {
        return skipped("a small file system needs a mount namespace");
    }
    let scene = Scene::new(Server::shared());
    for room_kib in [0, 24, 60] {
        let sandbox = scene.sandbox();
        let script = format!(
            "mkdir disk && mount -t tmpfs -o size=2m small disk && cp -a store disk/ && head -c {room_kib}K /dev/zero > disk/room
             cat /dev/zero > disk/filler 2> /dev/null; rm disk/room
             \"$0\" --store disk/store {}; code=$?; rm -r store; cp -a disk/store store; exit $code",
            scene.pull
        );
        let mut command = Command::new("unshare");
        command.args(["-rm", "sh", "-c", &script, env!("CARGO_BIN_EXE_sfair")]).current_dir(sandbox.path(""));
        Ran::from(command.output().unwrap()).refused(&["No space left"]);
        assert_eq!(sandbox.rows(USAGE), scene.old);
        scene.assert_recovers(&sandbox);
    }
}

/// Passes one connection through to the server, and calls `midway` once `bytes` have come back. It goes on if that gives true.
fn relay(listener: &TcpListener, port: u16, bytes: u64, midway: impl FnOnce() -> bool) {
    let (mut client, mut server) = (listener.accept().unwrap().0, TcpStream::connect(("127.0.0.1", port)).unwrap());
    let (mut from_client, mut to_server) = (client.try_clone().unwrap(), server.try_clone().unwrap());
    let requests = std::thread::spawn(move || std::io::copy(&mut from_client, &mut to_server).is_ok());
    std::io::copy(&mut Read::by_ref(&mut server).take(bytes), &mut client).unwrap();
    client.flush().unwrap();
    if midway() {
        let _ = std::io::copy(&mut server, &mut client);
    }
    let _ = client.shutdown(Shutdown::Both);
    requests.join().unwrap();
}

#[test]
fn a_connection_that_drops_stalls_or_loses_its_server_changes_nothing() {
    let server = Server::start();
    let scene = Scene::new(&server);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = scene
        .database
        .reader_url("")
        .replace(&format!("localhost:{}", server.port), &listener.local_addr().unwrap().to_string());
    let pull_through = |sandbox: &Sandbox, bytes, timeout: u32, midway: &(dyn Fn() -> bool + Sync)| {
        std::thread::scope(|scope| {
            scope.spawn(|| relay(&listener, server.port, bytes, midway));
            sandbox.run(&format!("pull --as-of 2026-03-12T12:00 --timeout {timeout} --db {url}"))
        })
    };
    let stall = || {
        std::thread::sleep(std::time::Duration::from_secs(4));
        false
    };
    let restart = || {
        server.restart();
        true
    };
    let faults: [(u64, u32, &(dyn Fn() -> bool + Sync), &str); 4] = [
        (3000, 60, &|| false, "failed"),
        (400_000, 60, &|| false, "failed"),
        (300_000, 2, &stall, "did not answer"),
        (300_000, 300, &restart, "failed"),
    ];
    for (bytes, timeout, midway, cause) in faults {
        let sandbox = scene.sandbox();
        pull_through(&sandbox, bytes, timeout, midway).refused(&[cause]);
        assert_eq!(sandbox.store_content().len(), scene.pristine.store_content().len());
        scene.assert_recovers(&sandbox);
    }

    // What is written during a pull belongs to the next one.
    let sandbox = scene.sandbox();
    pull_through(&sandbox, 3000, 60, &|| {
        scene.database.sql("delete from elbe_job_table where id_job >= 1000").is_empty()
    })
    .ok();
    assert_eq!(sandbox.rows(USAGE), scene.new);
}

#[test]
fn two_writers_at_once_and_a_reader_beside_them_see_whole_stores() {
    let scene = Scene::new(Server::shared());
    let sandbox = scene.sandbox();
    std::thread::scope(|scope| {
        let writers = [(); 2].map(|()| {
            scope.spawn(|| (0..3).map(|_| sandbox.run(&format!("{} --full", scene.pull))).collect::<Vec<_>>())
        });
        while writers.iter().any(|writer| !writer.is_finished()) {
            let found = sandbox.rows(USAGE);
            assert!(found == scene.old || found == scene.new);
        }
        let (done, turned_away): (Vec<Ran>, Vec<Ran>) =
            writers.into_iter().flat_map(|writer| writer.join().unwrap()).partition(|ran| ran.code == Some(0));
        assert!(!done.is_empty());
        turned_away.into_iter().for_each(|ran| drop(ran.refused(&["locked"])));
    });
    assert_eq!(sandbox.rows(USAGE), scene.new);
    scene.assert_recovers(&sandbox);
}
