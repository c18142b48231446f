"""A real Slurm cluster (MariaDB, munged, slurmdbd, slurmctld, slurmd) on a stepped clock.

Needs root and a private network, mount and UTS namespace: `record` arranges that.
"""
import mmap
import os
import re
import struct
import subprocess
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
NODES = ["n1", "n2", "g1"]


def wait_for(what, condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(what)
        time.sleep(0.0003 if what == "decay" else 0.01)
    return result


class Cluster:
    def __init__(self, root, name, zone, start, users, settings):
        self.root, self.name, self.settings = Path(root), name, settings
        self.uids = {user: 20000 + i for i, user in enumerate(users)}
        self.daemons = []
        self.root.chmod(0o755)
        (self.root / "clock").write_bytes(struct.pack("qq", start, 0))
        (self.root / "clock").chmod(0o666)
        with open(self.root / "clock", "r+b") as file:
            self.page = mmap.mmap(file.fileno(), 16)
        subprocess.run(["gcc", "-O2", "-shared", "-fPIC", "-o", self.root / "clock.so", HERE / "clock.c"], check=True)
        prefix = os.environ.get("SLURM_PREFIX", "/usr")
        self.env = {
            "PATH": f"{prefix}/bin:{prefix}/sbin:/usr/bin:/usr/sbin:/bin",
            "TZ": zone,
            "LANG": "C.UTF-8",
            "SLURM_CONF": str(self.root / "slurm.conf"),
            "LAB_CLOCK": str(self.root / "clock"),
            "LD_PRELOAD": str(self.root / "clock.so"),
        }
        self.release = re.search(r"(\d+\.\d+)", self.run("slurmctld", "-V")).group(1)

    @property
    def now(self):
        return struct.unpack_from("q", self.page, 0)[0]

    @property
    def next_decay(self):
        return struct.unpack_from("q", self.page, 8)[0]

    def advance(self, until):
        """Step the clock, letting slurmctld finish every calculation period on the way."""
        while (tick := self.next_decay) <= until:
            self.page[0:8] = struct.pack("q", tick)
            wait_for("decay", lambda: self.next_decay > tick)
        self.page[0:8] = struct.pack("q", until)

    def run(self, *command, user=None, check=True, stdin=""):
        done = subprocess.run(command, env=self.env, input=stdin, capture_output=True, text=True, cwd="/tmp",
                              user=self.uids.get(user), group=self.uids.get(user), timeout=300, check=False)
        if check and done.returncode:
            raise RuntimeError(f"{command}: {done.stdout}{done.stderr}")
        return done.stdout

    def sacctmgr(self, line):
        return self.run("sacctmgr", "-i", *line.split())

    def sql(self, query):
        return self.run("mariadb", f"--socket={self.root}/mysql.sock", "--connect-timeout=3", "-N", "-e", query, check=False)

    def spawn(self, *command, env=None):
        with open(self.root / f"{command[0]}.out", "a") as log:
            self.daemons.append(subprocess.Popen(command, env=env or self.env, stdout=log, stderr=log, cwd=self.root))

    def start_accounting(self):
        self._private_host()
        self._write_configuration()
        root, real_time = self.root, {"PATH": self.env["PATH"]}
        (root / "munge.key").write_bytes(os.urandom(128))
        (root / "munge.key").chmod(0o600)
        self.spawn("munged", "-F", "-f", f"--key-file={root}/munge.key", f"--socket={root}/munge.sock",
                   f"--pid-file={root}/munge.pid", f"--seed-file={root}/munge.seed", env=real_time)
        server = ["--no-defaults", f"--datadir={root}/mysql", f"--tmpdir={root}", "--user=root", "--innodb-log-file-size=32M"]
        subprocess.run(["mariadb-install-db", *server, "--auth-root-authentication-method=normal"],
                       env=real_time, check=True, capture_output=True)
        self._start_mariadb(server)
        self.spawn("slurmdbd", "-D")
        wait_for("slurmdbd", lambda: "normal" in self.run("sacctmgr", "-n", "show", "qos", check=False))
        self.sacctmgr(f"add cluster {self.name}")

    def _start_mariadb(self, options, tries=4):
        self.spawn("mariadbd", *options, f"--socket={self.root}/mysql.sock", "--bind-address=127.0.0.1",
                   f"--pid-file={self.root}/mysql.pid", "--innodb-lock-wait-timeout=900")
        try:
            wait_for("MariaDB", lambda: self.sql("select 1"), seconds=15)
        except TimeoutError:
            # Under the stepped clock on a busy machine, one start in ten or twenty waits for ever in init_slave().
            if tries == 1:
                raise
            self.daemons[-1].kill()
            self.daemons.pop().wait()
            self._start_mariadb(options, tries - 1)

    def start_scheduler(self):
        for qos in re.findall(r" QOS=(\S+)", self.settings):  # slurmctld refuses an unknown partition QOS
            self.sacctmgr(f"add qos {qos}")
        self.spawn("slurmctld", "-D", "-i")
        wait_for("slurmctld", lambda: self.next_decay and "UP" in self.run("scontrol", "ping", check=False))
        for node in NODES:
            self.spawn("slurmd", "-D", "-N", node)
        wait_for("nodes", lambda: set(self.run("sinfo", "-hN", "-o", "%t").split()) == {"idle"})

    def stop(self):
        for daemon in reversed(self.daemons):
            daemon.kill()
            daemon.wait()

    def _private_host(self):
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        subprocess.run(["hostname", "localhost"], check=True)
        extra = {"passwd": "{0}:x:{1}:{1}::/tmp:/bin/sh\n", "group": "{0}:x:{1}:\n"}
        for name, line in extra.items():
            entries = "".join(line.format(user, uid) for user, uid in self.uids.items())
            (self.root / name).write_text(Path("/etc", name).read_text() + entries)
            subprocess.run(["mount", "--bind", self.root / name, f"/etc/{name}"], check=True)

    def _write_configuration(self):
        root = self.root
        for folder in ["state", "fifo", *(f"spool-{node}" for node in NODES)]:
            (root / folder).mkdir()
        (root / "slurmdbd.conf").write_text(f"""AuthInfo=socket={root}/munge.sock
DbdHost=localhost
MessageTimeout=30000
SlurmUser=root
PidFile={root}/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=root
""")
        (root / "slurmdbd.conf").chmod(0o600)
        (root / "gres.conf").write_text("NodeName=g1 Name=gpu Type=a100 File=/dev/tty[0-3]\n")
        if self.release >= "23.11":
            (root / "cgroup.conf").write_text(f"CgroupPlugin={'disabled' if self.release >= '24.05' else 'cgroup/v1'}\n")
        (root / "slurm.conf").write_text(f"""ClusterName={self.name}
SlurmctldHost=localhost
SlurmUser=root
AuthInfo=socket={root}/munge.sock,cred_expire=999999
BatchStartTimeout=60000
MessageTimeout=30000
StateSaveLocation={root}/state
SlurmctldPidFile={root}/slurmctld.pid
SlurmdPidFile={root}/slurmd-%n.pid
SlurmdSpoolDir={root}/spool-%n
SlurmdParameters=config_overrides
SlurmdTimeout=0
ReturnToService=2
ProctrackType=proctrack/pgid
MpiDefault=none
MailProg=/bin/true
SchedulerType=sched/builtin
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
GresTypes=gpu
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=localhost
AccountingStoragePass={root}/munge.sock
AccountingStorageEnforce=associations,limits,qos
AccountingStorageTRES=gres/gpu,gres/gpu:a100
PriorityType=priority/multifactor
NodeName=n1 NodeHostname=localhost Port=17001 CPUs=64 RealMemory=256000
NodeName=n2 NodeHostname=localhost Port=17002 CPUs=64 RealMemory=256000
NodeName=g1 NodeHostname=localhost Port=17003 CPUs=32 RealMemory=512000 Gres=gpu:a100:4
{self.settings.strip()}
""")
