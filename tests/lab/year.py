"""A year of `sfair nightly` with both exports and no guard named, checked each day against the lab's own books.

Each project submits a job at 09:00 that runs until 06:00, through the night's export. $SFAIR names the program.
The result is `year.json`, and `mail.txt` has what each night printed.
"""
import json
import os
import re
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date, timedelta
from pathlib import Path
from typing import Any

from cluster import NOW, wait_for
from recorder import HOUR, Recorder
from scenarios import scenario, setup

SETTINGS = """
PriorityDecayHalfLife=7-0
PriorityCalcPeriod=60
PriorityWeightAssoc=100000
PartitionName=batch Nodes=n1 Default=YES DefMemPerCPU=100 MaxTime=7-0
"""
NODES = {"n1": "CPUs=128 RealMemory=256000"}
CONFIG = """
budgets = "budgets.csv"
slurm_bin = "bin"
[export]
nightly = ["priority", "limits"]
formula = "budget"
[nightly]
on_threshold = ["{root}/tell", "threshold"]
[statements]
contacts = "contacts.csv"
on_statement = ["{root}/tell", "statement"]
close_after_days = 2
out = "statements"
"""
# Each of these kills the night once it has done its work, if the file of that name is there.
TELL = """#!/bin/sh
echo "$1 $SFAIR_ACCOUNT $SFAIR_THRESHOLD$SFAIR_MONTH" >> {root}/told
if rm {root}/kill-$1 2> /dev/null; then kill -KILL $PPID; fi
"""
SACCTMGR = """#!/bin/sh
case "$*" in *modify*|"-i"|"") rm {root}/kill-export 2> /dev/null && trap 'kill -KILL $PPID' EXIT;; esac
{real} "$@"
"""
LIMIT_HOURS = 23
TYPOS: dict[str, Callable[[str], str]] = {
    "a lost digit": lambda sheet: re.sub(r"(?m)^(p4,\d+)0,", r"\1,", sheet),
    "an extra digit": lambda sheet: re.sub(r"(?m)^(p1,\d+),", r"\g<1>0,", sheet),
    "a misspelt account": lambda sheet: sheet.replace("p1,", "pl,"),
    "a letter for a digit": lambda sheet: re.sub(r"(?m)^(p2,\d+)0,", r"\1O,", sheet),
    "a cut-off sheet": lambda sheet: "".join(sheet.splitlines(keepends=True)[:2]),
}


@dataclass
class Project:
    user: str
    monthly_hours: int | None
    first_month: str
    top_ups: list[tuple[str, int]] = field(default_factory=list)
    # Each run's start, end and CPUs, as the lab saw them.
    runs: list[tuple[int, int, int]] = field(default_factory=list)
    # The month and the threshold that its owner was last due to hear of.
    told: tuple[str, int] = ("", 0)


class Year:
    def __init__(self, rec: Recorder, scale: float) -> None:
        self.rec, self.scale, self.root = rec, scale, rec.cluster.root
        self.is_safe = "safe" in rec.cluster.settings
        self.projects: dict[str, Project] = {}
        self.users = (f"u{n:02}" for n in range(1, 25))
        self.typo: str | None = None
        self.last_night = 0
        self.due: list[str] = []
        self.counts: Counter[str] = Counter()
        self.faults: list[str] = []
        self.dump = ""
        (self.root / "sfair.toml").write_text(CONFIG.format(root=self.root))
        (self.root / "told").touch()
        (self.root / "bin").mkdir()
        real = rec.cluster.run("sh", "-c", "command -v sacctmgr").strip()
        for name, text in {"tell": TELL, "bin/sacctmgr": SACCTMGR}.items():
            (self.root / name).write_text(text.format(root=self.root, real=real))
            (self.root / name).chmod(0o755)
        for name in ["sshare", "scontrol"]:
            (self.root / "bin" / name).symlink_to(Path(real).with_name(name))

    def today(self) -> str:
        return self.rec.iso(self.rec.cluster.now)[:10]

    def fault(self, text: str) -> None:
        self.faults.append(f"{self.today()}: {text}")

    def hours(self, project: Project, at: int) -> tuple[float, float]:
        """What it has used and what it may use in the month of `at`, by the sheet as it was meant."""
        month = self.rec.iso(at)[:7]
        first = self.rec.time(f"{month}-01")
        used = sum(cpus * max(0, min(end, at) - max(start, first)) for start, end, cpus in project.runs) / HOUR
        top_ups = sum(hours for day, hours in project.top_ups if day[:7] == month and self.rec.time(day) <= at)
        return used, float("inf") if project.monthly_hours is None else project.monthly_hours + top_ups

    def write_sheets(self) -> None:
        rows = ["account,hours,period,from,until"]
        for name, project in self.projects.items():
            rows += [f"{name},{project.monthly_hours},month,{project.first_month}-01,"] if project.monthly_hours else []
            rows += [f"{name},{hours},once,{day},{(date.fromisoformat(day).replace(day=1) + timedelta(32)).replace(day=1)}" for day, hours in project.top_ups]
        sheet = "\n".join(rows) + "\n"
        (self.root / "budgets.csv").write_text(TYPOS[self.typo](sheet) if self.typo else sheet)
        (self.root / "contacts.csv").write_text("account,email\n" + "".join(f"{name},{name}@example.org\n" for name in self.projects))

    def add_project(self, name: str, hours: int | None) -> None:
        self.projects[name] = Project(next(self.users), None, self.today()[:7])
        self.add_account(name)
        self.give_budget(name, hours)

    def add_account(self, name: str) -> None:
        setup(self.rec, f"add account {name}\nadd user {self.projects[name].user} account={name}")

    def give_budget(self, name: str, hours: int | None) -> None:
        self.projects[name].monthly_hours = hours and int(hours * self.scale)

    def delete_project(self, name: str) -> None:
        setup(self.rec, f"delete user {self.projects.pop(name).user}\ndelete account {name}")

    def top_up(self, name: str, hours: int) -> None:
        # It is dated from the next day, so that the night before this one is judged without it.
        self.projects[name].top_ups.append((str(date.fromisoformat(self.today()) + timedelta(1)), int(hours * self.scale)))

    def mistype(self, typo: str | None) -> None:
        self.typo = typo

    def kill_at(self, step: str) -> None:
        (self.root / f"kill-{step}").touch()

    def back_up(self) -> None:
        self.flush()
        self.dump = self.rec.cluster.run("mariadb-dump", f"--socket={self.root}/mysql.sock", "--routines", "--hex-blob", "slurm_acct_db")

    def restart(self, seconds: int, dump: str = "") -> None:
        """Stops slurmctld and slurmdbd for a time, and perhaps puts an older database in place."""
        cluster = self.rec.cluster
        self.flush()
        for daemon in [cluster.controller, *(daemon for daemon in cluster.daemons if daemon.args[0] == "slurmdbd")]:
            daemon.terminate()
            daemon.wait(120)
        cluster.run("mariadb", f"--socket={self.root}/mysql.sock", "slurm_acct_db", stdin=dump)
        cluster.page[NOW] += seconds
        cluster.spawn("slurmdbd", "-D")
        wait_for("slurmdbd", lambda: "normal" in cluster.run("sacctmgr", "-n", "show", "qos", check=False))
        cluster.start_controller()
        for daemon in cluster.daemons:
            if daemon.args[0] == "slurmd":
                daemon.send_signal(signal.SIGHUP)  # with SlurmdTimeout=0, nothing else makes it register again
        wait_for("nodes", lambda: set(cluster.run("sinfo", "-hN", "-o", "%t").split()) <= {"idle", "mix", "alloc"})

    def restore(self) -> None:
        """The projects that the backup lacks come back in another order, and so get each other's association ids."""
        self.restart(600, self.dump)
        # It brings back old limits until the next night, and no one can know any more when the last jobs ended.
        for project in self.projects.values():
            project.runs = [(start, min(end, self.last_night), cpus) for start, end, cpus in project.runs]
        self.last_night = 0
        known = self.rec.cluster.run("sacctmgr", "-nP", "show", "account", "format=account").split()
        for name in reversed([name for name in self.projects if name not in known]):
            self.add_account(name)

    def flush(self) -> None:
        cluster = self.rec.cluster
        # A job's first step can bring a bare row before the job's own record comes.
        query = f"select id_job from slurm_acct_db.{cluster.name}_job_table where time_end = 0 and time_start > 0 and timelimit > 0 and tres_alloc != ''"
        wait_for("slurmdbd", lambda: re.search(r"DBD Agent queue size: *0", cluster.run("sdiag")) and set(cluster.sql(query).split()) >= set(self.rec.running))

    def submit_all(self) -> None:
        rec, now = self.rec, self.rec.cluster.now
        end = rec.time(f"{date.fromisoformat(self.today()) + timedelta(1)}T06:00")
        asked = {name: rec.random.randint(1, 8) for name in self.projects}
        jobs = {name: rec.submit(self.projects[name].user, name, end - now, "-n", str(cpus), limit=LIMIT_HOURS * 60) for name, cpus in asked.items()}
        rec.settle()
        for name, job in jobs.items():
            project, has_started = self.projects[name], job in rec.running
            if now - self.last_night < 8 * HOUR and project.first_month <= rec.iso(self.last_night)[:7]:
                self.judge(name, has_started, asked[name])
            if has_started:
                start = int(rec.cluster.run("env", "SLURM_TIME_FORMAT=%s", "squeue", "-hj", job, "-o", "%S"))
                project.runs.append((start, start + end - now, asked[name]))
                rec.at(end - 60, self.check_alive, name, job)
            else:
                rec.cancel(job)

    def judge(self, name: str, has_started: bool, cpus: int) -> None:
        used, budget = self.hours(self.projects[name], self.last_night)
        # Under `safe`, a job starts only if its whole time limit fits in what is left now.
        needs = self.hours(self.projects[name], self.rec.cluster.now)[0] + cpus * LIMIT_HOURS if self.is_safe else used
        self.counts["jobs that started" if has_started else "jobs that were held"] += 1
        if has_started and used >= budget:
            self.fault(f"{name} started a job with {used:.0f} of {budget} hours used")
        if not has_started and needs < budget - 1:
            self.fault(f"{name} was blocked with {used:.0f} of {budget} hours used")

    def check_alive(self, name: str, job: str) -> None:
        if not any(row[0] == job and row[2] == "RUNNING" for row in self.rec.queue()):
            self.fault(f"job {job} of {name} was killed")

    def night(self) -> None:
        cluster = self.rec.cluster
        self.write_sheets()
        self.flush()
        command = [os.environ["SFAIR"], "--config", "sfair.toml", "--store", "store", "nightly", "--out", "www",
                   "--db", f"mysql://root@localhost/slurm_acct_db?socket={self.root}/mysql.sock", "--slurm-conf", "slurm.conf"]
        done = subprocess.run(command, env=cluster.env, cwd=self.root, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=600, check=False)
        with open(self.rec.out / "mail.txt", "a") as mail:
            mail.write(f"=== {self.today()}, exit {done.returncode}, {self.typo or 'no typo'}\n{done.stdout}")
        self.counts["nights"] += 1
        if done.returncode == -signal.SIGKILL:
            self.counts["killed nights"] += 1
            return
        self.counts["nights with a typo"] += bool(self.typo)
        if done.returncode and not self.typo:
            self.fault(f"the night exited with {done.returncode}")
        if self.typo and not done.stdout:
            self.fault(f"the mail is silent on {self.typo}")
        if self.typo and re.search(r"NEW +p\d has no budget", done.stdout):
            self.fault("the mail calls an account unlimited whose last accepted budget is in force")
        self.last_night = cluster.now
        time.sleep(0.2)  # slurmdbd passes changes on to slurmctld in the background
        self.check_priorities()
        self.check_told()

    def check_priorities(self) -> None:
        """The budget formula gives 1 less half of the part that is used, and Slurm divides by the highest priority."""
        lines = self.rec.cluster.run("sacctmgr", "-nP", "show", "assoc", "format=user,priority").split()
        priorities = {user: int(priority or 0) for user, priority in (line.split("|") for line in lines)}
        for name, project in self.projects.items():
            used, budget = self.hours(project, self.last_night)
            factor = priorities[project.user] / max(1, *priorities.values())
            if project.monthly_hours and abs(factor - max(0, 1 - used / budget / 2)) > 0.02:
                self.fault(f"{name} has the factor {factor:.3f} with {used:.0f} of {budget} hours used")

    def check_told(self) -> None:
        """No owner hears anything that is not due. One whose row is mistyped may hear it once the row is mended."""
        month = self.today()[:7]
        for name, project in self.projects.items():
            used, budget = self.hours(project, self.last_night)
            level = max([0] + [level for level in (80, 100) if used >= budget * level / 100])
            if level > (project.told[1] if project.told[0] == month else 0):
                self.due.append(f"threshold {name} {level}")
            project.told = (month, level)
        told = [line for line in (self.root / "told").read_text().splitlines() if line.startswith("threshold")]
        for line in told[self.counts["owners told"]:]:
            # A killed night may have told of 80% on the day before 100% was reached.
            if line in self.due or line.replace(" 80", " 100") in self.due:
                self.due = [due for due in self.due if due != line]
            else:
                self.fault(f"'{line}' was not due")
        self.counts["owners told"] = len(told)
        if not self.typo:
            missed = [due for due in self.due if not (due.endswith(" 80") and due.replace(" 80", " 100") in told[-10:])]
            self.faults += [f"{self.today()}: '{due}' was not told" for due in missed]
            self.due.clear()

    def save(self) -> None:
        statements = Counter(line for line in (self.root / "told").read_text().splitlines() if line.startswith("statement"))
        self.faults += [f"'{line}' was sent {count} times" for line, count in statements.items() if count > 1]
        for name, project in self.projects.items():
            months = {self.rec.iso(start)[:7] for start, _, _ in project.runs} - {self.today()[:7]}
            self.faults += [f"{name} got no statement for {month}" for month in months if project.monthly_hours and f"statement {name} {month}" not in statements]
        self.counts["statements sent"] = len(statements)
        (self.rec.out / "year.json").write_text(json.dumps({**self.counts, "faults": self.faults}, indent=2) + "\n")


# A day of the year and of the short version, at 07:00, and what then happens.
EVENTS: list[tuple[Any, ...]] = [
    ("01-20", "03-25", Year.mistype, "a lost digit"), ("01-24", "03-26", Year.mistype, None),
    ("02-10", "03-26", Year.add_project, "p5", 1500),
    ("02-17", "03-28", Year.mistype, "an extra digit"), ("02-20", "03-29", Year.mistype, None),
    ("03-05", "03-26", Year.kill_at, "threshold"),
    ("03-29", "03-30", Year.mistype, "a cut-off sheet"), ("04-04", "04-01", Year.mistype, None),
    ("04-18", "03-29", Year.top_up, "p1", 600),
    ("05-01", "04-01", Year.kill_at, "statement"),
    ("05-11", "04-02", Year.delete_project, "p3"),
    ("05-20", "04-05", Year.mistype, "a misspelt account"), ("05-23", "04-06", Year.mistype, None),
    ("06-09", "04-02", Year.add_project, "p6", None), ("06-12", "04-03", Year.give_budget, "p6", 4000),
    ("06-30", "04-03", Year.kill_at, "export"),
    ("08-29", "04-06", Year.mistype, "a letter for a digit"), ("09-02", "04-07", Year.mistype, None),
    ("09-15", "04-07", Year.restart, 90 * 60),
    ("11-05", "04-08", Year.back_up),
    ("11-07", "04-09", Year.add_project, "p7", 700), ("11-08", "04-09", Year.add_project, "p8", 5000),
    ("11-17", "04-11", Year.restore),
]


def register(name: str, first: str, last: str, missed: tuple[str, str], settings: str = "") -> None:
    is_short = last[:4] == first[:4]

    def build(rec: Recorder) -> None:
        """Nightly exports through month's turns, clock changes, new and deleted projects, typos, missed and killed nights, an outage and a restore."""
        year = Year(rec, 0.3 if is_short else 1)
        for project, hours in {"p1": 1000, "p2": 2200, "p3": 3000, "p4": 6000}.items():
            year.add_project(project, hours)
        for long_day, short_day, action, *args in EVENTS:
            rec.at(f"2026-{short_day if is_short else long_day}T07:00", action, year, *args)
        for number in range((date.fromisoformat(last) - date.fromisoformat(first)).days + 1):
            day = str(date.fromisoformat(first) + timedelta(number))
            if number and not missed[0] <= day[5:] <= missed[1]:
                rec.at(f"{day}T04:15", year.night)
            rec.at(f"{day}T09:00", year.submit_all)
        rec.at(f"{last}T10:00", year.save)
    scenario("oder", "Europe/Berlin", f"{first[:7]}-01T00:00:00", f"{last}T10:00:00", SETTINGS + settings, NODES, name=name)(build)


for suffix, enforce in {"": "", "-safe": "AccountingStorageEnforce=associations,limits,qos,safe"}.items():
    register(f"year{suffix}", "2026-01-01", "2027-01-04", ("07-28", "08-03"), enforce)
    register(f"year-short{suffix}", "2026-03-22", "2026-04-14", ("04-05", "04-05"), enforce)
