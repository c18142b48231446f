use std::io::Write;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use super::{Ran, Recording, Snapshot};

/// A private MariaDB, on a socket and a loopback port, with a certificate for `localhost`.
pub struct Server {
    pub folder: PathBuf,
    pub port: u16,
    /// A shell that stops the server and removes its files when its stdin closes, even if the tests are killed.
    keeper: Child,
}

/// One database on a server.
pub struct Database<'a> {
    pub server: &'a Server,
    pub name: String,
}

const KEEPER: &str = r#"
set -e
cd "$1"
key="-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 30"
openssl req -x509 $key -subj /CN=authority -keyout ca.key -out ca.pem
openssl req -x509 $key -subj /CN=localhost -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \
    -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE
options="--no-defaults --datadir=$1/data --tmpdir=$1 --user=$(id -un) --innodb-log-file-size=16M --innodb-flush-log-at-trx-commit=0"
mariadb-install-db $options --auth-root-authentication-method=normal --skip-test-db
mariadbd $options --socket="$1/socket" --bind-address=127.0.0.1 --port="$2" --pid-file="$1/pid" \
    --ssl-ca="$1/ca.pem" --ssl-cert="$1/server.pem" --ssl-key="$1/server.key" </dev/null &
set +e
read -r _
kill -9 $!
wait
rm -rf "$1"
"#;

impl Server {
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap().keep();
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let log = std::fs::File::create(folder.join("log")).unwrap();
        let mut keeper = Command::new("sh");
        keeper
            .args(["-c", KEEPER, "-"])
            .arg(&folder)
            .arg(port.to_string())
            .env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap()));
        let keeper = keeper.stdin(Stdio::piped()).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        let mut server = Self { folder, port, keeper };
        while !server
            .client("mariadb")
            .args(["-e", "select 1"])
            .output()
            .expect("MariaDB, which tests/run installs")
            .status
            .success()
        {
            assert!(
                server.keeper.try_wait().unwrap().is_none(),
                "{}",
                std::fs::read_to_string(server.folder.join("log")).unwrap()
            );
            std::thread::sleep(Duration::from_millis(100));
        }
        server
    }

    /// The server that tests share when they leave it running.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Server> = LazyLock::new(Server::start);
        &SHARED
    }

    pub fn client(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .args(["--no-defaults", "--user=root", "--default-character-set=utf8mb4"])
            .arg(format!("--socket={}/socket", self.folder.display()));
        command
    }

    pub fn database(&self) -> Database<'_> {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let name = format!("acct{}", COUNT.fetch_add(1, Ordering::Relaxed));
        Ran::from(self.client("mariadb").args(["-e", &format!("create database {name}")]).output().unwrap()).ok();
        Database { server: self, name }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.keeper.wait().unwrap();
    }
}

impl Database<'static> {
    /// A new database on the shared server, holding a snapshot.
    pub fn of(recording: &Recording, snapshot: &Snapshot) -> Self {
        let database = Server::shared().database();
        database.sql(&recording.sql(snapshot));
        database
    }
}

impl Database<'_> {
    /// Runs statements as root, and gives what they print, without headings.
    #[track_caller]
    pub fn sql(&self, statements: &str) -> String {
        let mut client = self.server.client("mariadb");
        let mut client = client
            .args(["-N", &self.name])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let _ = client.stdin.take().unwrap().write_all(statements.as_bytes());
        Ran::from(client.wait_with_output().unwrap()).ok().stdout.trim().to_owned()
    }

    /// As root, by socket.
    pub fn url(&self) -> String {
        format!("mysql://root@localhost/{}?socket={}/socket", self.name, self.server.folder.display())
    }
}
