"""A full cluster of 1,000 shared nodes, for the speed of `simulate` and `queue`."""
import functools
import gzip
import random
import subprocess
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from measure import QUESTION, Command, Cost, Table, in_turn, once
from workload import PROJECT

NODES, CPUS, LOAD, JOBS_A_MONTH = 1000, 64, 0.9, 100_000
ACCOUNTS, USERS_EACH = 500, 10
HOUR, DAY, MONTH = 3600, 86400, 30 * 86400
START = int(datetime(2026, 1, 1, tzinfo=UTC).timestamp())
# CPUs, and how often a job has so many.
SIZES = {1: 30, 2: 8, 4: 14, 8: 14, 16: 12, 32: 8, 64: 7, 128: 3, 256: 2, 512: 1.2, 1024: 0.6, 4096: 0.2}
LIMITS = [1, 2, 4, 8, 12, 24, 48, 96]
CONF = f"""ClusterName=wide
SchedulerType=sched/backfill
SchedulerParameters=bf_window=5760
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
AccountingStorageEnforce=limits
PriorityType=priority/multifactor
PriorityWeightFairshare=100000
PriorityWeightAge=20000
PriorityWeightJobSize=10000
NodeName=n[0001-{NODES}] CPUs={CPUS} RealMemory=256000
PartitionName=batch Nodes=ALL Default=YES DefMemPerCPU=2000 MaxTime=4-0
"""


def text(time: float) -> str:
    return datetime.fromtimestamp(int(time), UTC).strftime("%FT%T")


def submissions(pick: random.Random, months: int) -> Iterator[tuple[float, int, int, float]]:
    """Each one's time, user, CPUs and relative length. They come mostly by day, in bursts, and from a few busy users."""
    for _ in range(months * JOBS_A_MONTH // 2):
        time = START + DAY * pick.randrange(30 * months) + HOUR * (pick.uniform(8, 18) if pick.random() < 0.4 else pick.uniform(0, 24))
        user, cpus = int(ACCOUNTS * USERS_EACH * pick.random() ** 3), pick.choices(list(SIZES), list(SIZES.values()))[0]
        for task in range(pick.choice([1, 1, 1, 2, 5])):
            yield time + 5 * task, user, cpus, min(pick.lognormvariate(0, 1.1), 12)


def make(binary: Path, folder: Path, months: int, waiting: int = 0, brief: int = 0) -> Path:
    """A store. In its history each job starts at once, but for `waiting` of the latest, which have not started.
    Its last month also has `brief` jobs of one minute."""
    if (folder / "store").exists():
        return folder / "store"
    folder.mkdir(parents=True, exist_ok=True)
    pick, end = random.Random(1), START + months * MONTH
    jobs = sorted(submissions(pick, months))
    scale = LOAD * NODES * CPUS * months * MONTH / sum(cpus * length for _, _, cpus, length in jobs)
    with open(folder / "sacct.psv", "w") as out:
        out.write("JobID|Account|User|Partition|QOS|Submit|Eligible|Start|End|Timelimit|State|ReqTRES|AllocTRES|NodeList\n")
        for number, (time, user, cpus, length) in enumerate(jobs, 1):
            seconds, nodes = min(scale * length + 1, 95 * HOUR), -(-cpus // CPUS)
            limit = min([hours for hours in LIMITS if hours * HOUR >= seconds * pick.uniform(1.1, 4)] + [LIMITS[-1]])
            tres, first = f"billing={cpus},cpu={cpus},mem={2000 * cpus}M,node={nodes}", pick.randint(1, NODES + 1 - nodes)
            if number > len(jobs) - 3 * waiting and number % 3 == 0:
                run = f"Unknown|Unknown|{limit}:00:00|PENDING|{tres}||None assigned"
            else:
                ended = f"{text(time + seconds)}|{limit}:00:00|COMPLETED" if time + seconds < end else f"Unknown|{limit}:00:00|RUNNING"
                run = f"{text(time)}|{ended}|{tres}|{tres}|n[{first:04}-{first + nodes - 1:04}]"
            out.write(f"{number}|a{user % ACCOUNTS}|u{user}|batch|normal|{text(time)}|{text(time)}|{run}\n")
        for number in range(brief):
            time, user, tres = end - MONTH + (MONTH - 100) * number / brief, number // 1000 % 50, "billing=1,cpu=1,mem=2000M,node=1"
            run = f"{text(time)}|{text(time)}|{text(time)}|{text(time + 60)}|00:10:00|COMPLETED|{tres}|{tres}|n{1 + number % NODES:04}"
            out.write(f"{len(jobs) + 1 + number}|a{user}|u{user}|batch|normal|{run}\n")
    tree = [f"Parent - 'root'\nAccount - 'a{account}':Fairshare={1 + account % 7}" for account in range(ACCOUNTS)]
    tree += [f"Parent - 'a{user % ACCOUNTS}'\nUser - 'u{user}':Fairshare=1" for user in range(ACCOUNTS * USERS_EACH)]
    (folder / "tree.cfg").write_text("Cluster - 'wide'\n" + "\n".join(tree) + "\n")
    (folder / "slurm.conf").write_text(CONF)
    site: Command = ["--cluster", "wide", "--timezone", "UTC", "--slurm-conf", folder / "slurm.conf", "--as-of", text(end)]
    for kind, file in [("sacctmgr", "tree.cfg"), ("sacct", "sacct.psv")]:
        subprocess.run([binary, "--store", folder / "store", "import", kind, folder / file, *site], check=True, capture_output=True)
    return folder / "store"


def with_reservations(binary: Path, folder: Path, count: int) -> Path:
    """The `campus` recording, with so many reservations of one node each, spread over its five days and the next five."""
    recording, first = PROJECT / "tests/data/recordings/campus-22.05", int(datetime(2026, 10, 5, tzinfo=UTC).timestamp())
    if not (folder / "store").exists():
        folder.mkdir(parents=True, exist_ok=True)
        starts = [first + 10 * DAY * number // count for number in range(count)]
        rows = "".join(f"({2 + number},0,'2',0,'a{1 + number % 4}','','r{number}',{start},{start + 60},'1=24',0),\n"
                       for number, start in enumerate(starts))
        dump = gzip.decompress((recording / "2-middle/slurm_acct_db.sql.gz").read_bytes()).decode()
        insert = "INSERT INTO `campus_resv_table` VALUES\n"
        (folder / "dump.sql").write_text(dump.replace(insert, insert + rows))
        site: Command = ["--timezone", "UTC", "--slurm-conf", recording / "slurm.conf", "--as-of", "2026-10-07T18:00"]
        subprocess.run([binary, "--store", folder / "store", "import", "dump", folder / "dump.sql", *site], check=True, capture_output=True)
    return folder / "store"


def last_waiting(store: Path) -> str:
    with open(store.with_name("sacct.psv")) as listing:
        return [line.split("|")[0] for line in listing if "|PENDING|" in line][-1]


def estimates(binary: Path, store: Path, case: str, most: int, table: Table) -> None:
    def run(*arguments: str) -> Cost:
        return once([binary, "--store", store, *arguments])

    job = last_waiting(store)
    shares, *costs = in_turn(lambda: run("shares"), lambda: run("queue"), lambda: run("explain", "--job", job), rounds=3)
    for what, cost in zip(["`queue`", "`explain --job`"], costs):
        table.ratio(f"{what} with estimates, {case}", cost.seconds, "`shares`", shares.seconds, most)
        table.size("Its memory", cost.megabytes, 500)


def waits(binary: Path, work: Path, table: Table) -> None:
    """The peer is `shares` on the same store, each of which has over a million jobs."""
    estimates(binary, make(binary, work / "wide", 12, waiting=10_000), "10,000 waiting", 50, table)
    estimates(binary, make(binary, work / "deep", 12, waiting=100_000), "100,000 waiting", 200, table)
    estimates(binary, make(binary, work / "brief", 1, waiting=10_000, brief=1_000_000), "a million one-minute jobs", 200, table)
    stores = [with_reservations(binary, work / f"reserved-{count}", count) for count in (1000, 10_000)]
    for command in ("queue", "simulate"):
        few, many = in_turn(*(functools.partial(once, [binary, "--store", store, command]) for store in stores), rounds=3)
        table.ratio(f"`{command}`, 10,000 reservations", many.seconds, "1,000", few.seconds, 12)


def measure(binary: Path, work: Path, jobs: int, table: Table) -> None:
    """The peer is `shares` on the same store, which has a year's 1.2 million jobs whatever `jobs` is."""
    store = make(binary, work / "wide", 12, waiting=10_000)

    def run(*arguments: str) -> Cost:
        return once([binary, "--store", store, *arguments])

    shares, plain, started = in_turn(lambda: run("shares"), lambda: run("queue", "--no-estimates"), lambda: run("explain", "--job", "600000"), rounds=5)
    table.ratio("`queue --no-estimates`, 10,000 waiting", plain.seconds, "`shares`", shares.seconds, QUESTION)
    table.ratio("`explain --job`, for one that has started", started.seconds, "`shares`", shares.seconds, QUESTION)
    waits(binary, work, table)
    month = run("simulate", "--month", "2026-01")
    table.ratio("`simulate`, a month", month.seconds, "`shares`", shares.seconds, 60)
    table.size("Its memory", month.megabytes, 500)
    sweep: Command = ["taskset", "-c", "0,1", binary, "--store", store, "simulate", "--from", "2026-01-01", "--to", "2026-01-08"]
    values = (",".join(str(1000 * value) for value in range(count)) for count in (2, 8))
    two, eight = (once([*sweep, "--repeats", "1", "--set", f"PriorityWeightAge={listed}"]) for listed in values)
    table.ratio("The memory of a sweep of eight values, on two threads", eight.megabytes, "two values", two.megabytes, 1.25, "MB")
    year = run("simulate", "--from", "2026-01-01")
    table.ratio("`simulate`, a year", year.seconds, "a month", month.seconds, 15)
    table.size("Its memory", year.megabytes, 500)
