"""The benchmark's database: a recording grown by `tests/lab/grow`, on a private MariaDB, with a slurmdbd for `sacct`."""
import contextlib
import getpass
import gzip
import os
import re
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from measure import Clock, Command

PROJECT = Path(__file__).resolve().parent.parent
# Debian's slurmdbd is 22.05, and must be able to serve the database.
RECORDING = PROJECT / "tests/data/recordings/fairtree-22.05"
NAME = "slurm_acct_db"
FIRST_GROWN = 1_000_001
AS_OF = "2026-04-07T12:00:00"
os.environ["PATH"] += ":/usr/sbin"


def pulled_columns(table: str) -> str:
    """The query that `pull` makes, with NULL for the columns that the workload's release lacks."""
    sql = (PROJECT / "queries/slurmdb/tables.sql").read_text().split(f"-- name: {table}\n")[1].split(";")[0]
    return re.sub("`(qos_req|licenses|exclusive)`", "NULL", sql).replace("{cluster}", "alpine")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def wait_for(command: list[str], env: dict[str, str] | None = None) -> None:
    deadline = time.monotonic() + 300
    while subprocess.run(command, env=env, capture_output=True, check=False).returncode:
        if time.monotonic() > deadline:
            raise TimeoutError(command)
        time.sleep(0.2)


@contextlib.contextmanager
def daemon(command: list[str], log: Path, env: dict[str, str] | None = None) -> Iterator[None]:
    with log.open("w") as file, subprocess.Popen(command, env=env, stdout=file, stderr=file) as process:
        Clock.servers.add(process.pid)
        try:
            yield
        finally:
            Clock.servers.remove(process.pid)
            process.terminate()


class Database:
    def __init__(self, folder: Path, recording: Path = RECORDING) -> None:
        self.folder, self.recording, self.port = folder, recording, free_port()
        self.site: Command = ["--timezone", "Europe/Berlin", "--slurm-conf", recording / "slurm.conf", "--as-of", AS_OF]
        self.client = ["mariadb", "--no-defaults", "--user=root", f"--socket={folder}/socket"]

    def url(self, name: str = NAME) -> str:
        return f"mysql://root@localhost/{name}?socket={self.folder}/socket"

    def sql(self, statements: str, name: str = NAME) -> str:
        return subprocess.run([*self.client, "-N", name], input=statements, text=True, stdout=subprocess.PIPE, check=True).stdout

    def load(self, name: str) -> None:
        self.sql(f"drop database if exists {name}; create database {name}", "mysql")
        self.sql(gzip.decompress((self.recording / "3-final/slurm_acct_db.sql.gz").read_bytes()).decode(), name)

    def lab(self, script: str, *arguments: str) -> None:
        subprocess.run([PROJECT / "tests/lab" / script, self.folder / "socket", *arguments], stdout=subprocess.DEVNULL, check=True)

    def copy_jobs(self, target: str, first: int, count: int, changes: str = "deleted = 0") -> None:
        self.sql(f"""create temporary table copies select * from {NAME}.alpine_job_table
                         where job_db_inx between {first} and {first + count - 1};
                     update copies set {changes}; insert into alpine_job_table select * from copies""", target)

    def add_a_days_jobs(self, first: int) -> None:
        """3,000 short jobs, with keys and ids from `first` on."""
        times = f"time_submit = {1775000000 + first % 100_000 * 20} + id_job % 3000 * 20, time_start = time_submit"
        keys = f"job_db_inx = job_db_inx + {first - FIRST_GROWN}, id_job = job_db_inx"
        self.copy_jobs(NAME, FIRST_GROWN, 3000, f"{keys}, {times}, time_eligible = time_submit, time_end = time_start + 600")

    @contextlib.contextmanager
    def serving(self) -> Iterator[None]:
        options = ["--no-defaults", f"--datadir={self.folder}/data", f"--user={getpass.getuser()}"]
        if not (self.folder / "data").exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            subprocess.run(["mariadb-install-db", *options, "--auth-root-authentication-method=normal"], capture_output=True, check=True)
        options += [f"--socket={self.folder}/socket", "--bind-address=127.0.0.1", f"--port={self.port}", "--innodb-buffer-pool-size=8G"]
        options += ["--innodb-log-file-size=512M", "--innodb-flush-log-at-trx-commit=0", "--innodb-buffer-pool-load-at-startup=0"]
        with daemon(["mariadbd", *options], self.folder / "log"):
            wait_for([*self.client, "-e", "select 1"])
            yield

    @contextlib.contextmanager
    def running(self, jobs: int, faculties: int = 20) -> Iterator[None]:
        """Serves the workload, which is grown on first use and then kept."""
        with self.serving():
            if not (self.folder / "grown").exists():
                self.load(NAME)
                self.lab("grow", str(jobs), str(faculties))
                # Without a limit, `limits` and `fits` would have no runs to count.
                self.sql("update alpine_assoc_table set grp_tres_mins = '1=900000000' where acct like 'proj%' and user = ''")
                (self.folder / "grown").touch()
            yield

    @contextlib.contextmanager
    def variant(self, name: str, change: Callable[["Database"], None]) -> Iterator["Database"]:
        """Serves a changed copy, which is made on first use and then kept. This database must be grown, and not running."""
        copy = Database(self.folder.with_name(f"{self.folder.name}-{name}"), self.recording)
        is_made = (copy.folder / "grown").exists()
        if not is_made:
            shutil.rmtree(copy.folder, ignore_errors=True)
            shutil.copytree(self.folder / "data", copy.folder / "data")
        with copy.serving():
            if not is_made:
                change(copy)
                (copy.folder / "grown").touch()
            yield copy

    @contextlib.contextmanager
    def slurmdbd(self) -> Iterator[dict[str, str]]:
        """Gives the environment in which `sacct` reaches the workload."""
        folder, port = self.folder, free_port()
        shared = f"SlurmUser={getpass.getuser()}\nAuthInfo=socket={folder}/munge\nMessageTimeout=3600\n"
        storage = f"StorageType=accounting_storage/mysql\nStorageHost=127.0.0.1\nStoragePort={self.port}\nStorageUser=root\n"
        (folder / "slurmdbd.conf").write_text(f"{shared}{storage}DbdHost=localhost\nDbdPort={port}\nPidFile={folder}/dbd.pid\n")
        (folder / "slurm.conf").write_text(
            f"{shared}ClusterName=alpine\nSlurmctldHost=localhost\nAccountingStorageType=accounting_storage/slurmdbd\n"
            f"AccountingStorageHost=localhost\nAccountingStoragePort={port}\nAccountingStoragePass={folder}/munge\n")
        (folder / "munge.key").write_bytes(os.urandom(128))
        for private in ("slurmdbd.conf", "munge.key"):
            (folder / private).chmod(0o600)
        # Otherwise slurmdbd would roll up the whole year while it is being timed.
        self.sql("delete from alpine_last_ran_table; insert into alpine_last_ran_table values (4e9, 4e9, 4e9)")
        env = os.environ | {"SLURM_CONF": str(folder / "slurm.conf"), "TZ": "Europe/Berlin"}
        munged = ["munged", "-F", "-f", f"--socket={folder}/munge"]
        munged += [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        with daemon(munged, folder / "munge.log"), daemon(["slurmdbd", "-D"], folder / "dbd.log", env):
            wait_for(["sacctmgr", "show", "qos"], env)
            yield env
