"""The benchmark's database: a recording grown by `tests/lab/grow`, on a private MariaDB, with a slurmdbd for `sacct`."""
import contextlib
import getpass
import gzip
import os
import socket
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
# Debian's slurmdbd is 22.05, and must be able to serve the database.
RECORDING = PROJECT / "tests/data/recordings/fairtree-22.05"
NAME = "slurm_acct_db"
FIRST_GROWN = 1_000_001
os.environ["PATH"] += ":/usr/sbin"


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
        try:
            yield
        finally:
            process.terminate()


class Database:
    def __init__(self, folder: Path) -> None:
        self.folder, self.port = folder, free_port()
        self.client = ["mariadb", "--no-defaults", "--user=root", f"--socket={folder}/socket"]

    def url(self, name: str = NAME) -> str:
        return f"mysql://root@localhost/{name}?socket={self.folder}/socket"

    def sql(self, statements: str, name: str = NAME) -> str:
        return subprocess.run([*self.client, "-N", name], input=statements, text=True, stdout=subprocess.PIPE, check=True).stdout

    def load(self, name: str) -> None:
        self.sql(f"drop database if exists {name}; create database {name}", "mysql")
        self.sql(gzip.decompress((RECORDING / "3-final/slurm_acct_db.sql.gz").read_bytes()).decode(), name)

    @contextlib.contextmanager
    def running(self, jobs: int) -> Iterator[None]:
        """Serves the workload, which is grown on first use and then kept."""
        options = ["--no-defaults", f"--datadir={self.folder}/data", f"--user={getpass.getuser()}"]
        if not (self.folder / "data").exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            subprocess.run(["mariadb-install-db", *options, "--auth-root-authentication-method=normal"], capture_output=True, check=True)
        options += [f"--socket={self.folder}/socket", "--bind-address=127.0.0.1", f"--port={self.port}", "--innodb-buffer-pool-size=8G"]
        with daemon(["mariadbd", *options, "--innodb-log-file-size=2G", "--innodb-flush-log-at-trx-commit=0"], self.folder / "log"):
            wait_for([*self.client, "-e", "select 1"])
            if not (self.folder / "grown").exists():
                self.load(NAME)
                subprocess.run([PROJECT / "tests/lab/grow", self.folder / "socket", str(jobs)], stdout=subprocess.DEVNULL, check=True)
                (self.folder / "grown").touch()
            # Without a limit, `limits` and `fits` would have no runs to count.
            self.sql("update alpine_assoc_table set grp_tres_mins = '1=900000000' where acct like 'proj%' and user = ''")
            yield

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
