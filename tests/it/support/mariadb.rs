use std::io::Write;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use super::{Ran, Recording, Snapshot, not_installed, project, skipped};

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
options="--no-defaults --datadir=$1/data --tmpdir=$1 --user=$(id -un)"
if [ -n "$3" ]; then
    "$3" $options --initialize-insecure
    server="$3 $options --mysqlx=off --skip-log-bin"
else
    options="$options --innodb-log-file-size=16M"
    mariadb-install-db $options --auth-root-authentication-method=normal --skip-test-db
    server="mariadbd $options"
fi
set +e
again=yes
while [ "$again" ]; do
    $server --socket="$1/socket" --bind-address=127.0.0.1 --port="$2" --pid-file="$1/pid" --innodb-flush-log-at-trx-commit=2 \
        --ssl-ca="$1/ca.pem" --ssl-cert="$1/server.pem" --ssl-key="$1/server.key" </dev/null &
    read -r again
    kill -9 $!
    wait
done
rm -rf "$1"
"#;

impl Server {
    pub fn start() -> Self {
        Self::start_with(PathBuf::new())
    }

    /// Oracle's MySQL instead, if `tests/run` could install it.
    pub fn mysql() -> Option<Self> {
        let program = Some(project("target/mysql/bin/mysqld")).filter(|program| program.exists());
        match (&program, Command::new("micromamba").arg("--version").output()) {
            (Some(_), _) => {}
            (None, Ok(_)) => not_installed("MySQL is not installed"),
            (None, Err(_)) => skipped("MySQL comes from conda-forge, and micromamba is not installed"),
        }
        program.map(Self::start_with)
    }

    fn start_with(mysqld: PathBuf) -> Self {
        let folder = tempfile::tempdir().unwrap().keep();
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let log = std::fs::File::create(folder.join("log")).unwrap();
        let mut keeper = Command::new("sh");
        keeper.args(["-c", KEEPER, "-"]).arg(&folder).arg(port.to_string()).arg(mysqld);
        keeper.env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap()));
        let keeper = keeper.stdin(Stdio::piped()).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        let server = Self { folder, port, keeper };
        server.wait_until_up("");
        server
    }

    fn wait_until_up(&self, old_pid: &str) {
        for _ in 0..1800 {
            let answer =
                self.client("mariadb").args(["-e", "select 1"]).output().expect("MariaDB, which tests/run installs");
            if answer.status.success() && self.pid() != old_pid {
                return;
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        panic!("the server did not start:\n{}", std::fs::read_to_string(self.folder.join("log")).unwrap());
    }

    fn pid(&self) -> String {
        std::fs::read_to_string(self.folder.join("pid")).unwrap_or_default()
    }

    /// Kills the server, and waits for it to come back.
    pub fn restart(&self) {
        let old_pid = self.pid();
        writeln!(self.keeper.stdin.as_ref().unwrap(), "yes").unwrap();
        self.wait_until_up(&old_pid);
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

    /// A user with nothing but SELECT rights, by TCP; the password is `s3cr3t!`.
    pub fn reader_url(&self, requirements: &str) -> String {
        let name = &self.name;
        self.sql(&format!("create user {name}@'127.0.0.1' identified by 's3cr3t!' {requirements}; create user {name}@localhost identified by 's3cr3t!' {requirements};
                           grant select on {name}.* to {name}@'127.0.0.1', {name}@localhost"));
        format!("mysql://{name}:s3cr3t!@localhost:{}/{name}", self.server.port)
    }

    /// Adds `count` finished copies of a cluster's first job, a minute apart, with ids from `first` on.
    pub fn add_jobs(&self, cluster: &str, first: u64, count: u64, submit: i64) {
        let times = format!(
            "time_submit = {submit} + 60 * (id_job - {first}), time_eligible = time_submit, time_start = time_submit, time_end = time_start + 90"
        );
        self.sql(&format!(
            "create temporary table copies select jobs.*, seq from (select * from `{cluster}_job_table` where state = 3 order by id_job limit 1) jobs, seq_{first}_to_{};
             update copies set id_job = seq, job_db_inx = (select max(job_db_inx) from `{cluster}_job_table`) + 1 + seq - {first}, {times};
             alter table copies drop seq;
             insert into `{cluster}_job_table` select * from copies",
            first + count - 1
        ));
    }

    /// As root, by socket.
    pub fn url(&self) -> String {
        format!("mysql://root@localhost/{}?socket={}/socket", self.name, self.server.folder.display())
    }
}
