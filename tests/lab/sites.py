"""`random`: a small cluster put together by the seed from the parts that real sites have, and a day of work that fills it."""
import random
from dataclasses import dataclass, field

from campus import CampusRecorder
from recorder import HOUR
from scenarios import SCENARIOS, setup

START, END = "2026-10-05T00:00:00", "2026-10-06T12:00:00"
SUBMITTING, SUBMISSIONS, LONGEST_MINUTES = 18 * HOUR, 130, 480
ACCOUNTS = {"u01": "physics", "u02": "physics", "u03": "chemistry", "u04": "chemistry", "u05": "genomes", "u06": "genomes",
            "u07": "language", "u08": "language"}
KEPT = {"slurm_acct_db.sql.gz", "sprio-long.psv", "squeue.psv"}  # of each snapshot


@dataclass
class Site:
    pick: random.Random
    general: int
    cores: int
    threads: int = 1
    parts: list = field(default_factory=list)
    nodes: dict = field(default_factory=dict)
    conf: list = field(default_factory=list)
    sacctmgr: list = field(default_factory=list)
    actions: list = field(default_factory=list)  # each is an hour, and a function of the recorder
    # Each kind of job is its options, the pool of nodes that it runs on, about how many of those it takes, and who submits it.
    kinds: list = field(default_factory=list)

    def add_nodes(self, prefix, count, extra=""):
        shape = f"Sockets=2 CoresPerSocket={self.cores // 2} ThreadsPerCore={self.threads} RealMemory={4000 * self.cpus} {extra}"
        self.nodes |= {f"{prefix}{n}": shape.strip() for n in range(1, count + 1)}
        return f"{prefix}[1-{count}]"

    @property
    def cpus(self):
        return self.cores * self.threads

    def offer(self, options, nodes, pool="n", users=None):
        self.kinds.append((options, pool, nodes, users or self.pick.sample(list(ACCOUNTS), 3)))


def hyperthreads(site):
    site.offer(f"-c {site.cores // 2} --hint=nomultithread", 0.5)
    site.offer("-n 3 --ntasks-per-core=1", 3 / site.cores)


def whole_nodes(site):
    site.conf.append(f"PartitionName=mpi Nodes={site.add_nodes('w', 3)} OverSubscribe=EXCLUSIVE")
    site.offer(f"-p mpi -N 2 --ntasks-per-node={site.cores}", 2, "w")
    site.offer("-p mpi -n 3", 1, "w")
    site.offer("-N 1 --exclusive", 1)


def uncounted_memory(site):
    site.conf.append(f"SelectTypeParameters={site.pick.choice(['CR_Core', 'CR_CPU'])}")
    site.offer(f"-c 2 --mem={3000 * site.cpus}", 2 / site.cpus)


def gpus(site):
    default = site.pick.choice([f"DefCpuPerGPU={site.cpus // 4}", "DefCpuPerGPU=2 DefMemPerGPU=6000", ""])
    site.conf.append(f"PartitionName=gpu Nodes={site.add_nodes('g', 2, 'Gres=gpu:a100:4')} {default} "
                     'TRESBillingWeights="CPU=1.0,GRES/gpu=4"')
    site.offer("-p gpu --gres=gpu:1", 0.25, "g")
    site.offer("-p gpu --gres=gpu:a100:2", 0.5, "g")
    site.offer("-p gpu --gpus=6", 1.5, "g")


def accrual_limit(site):
    site.sacctmgr.append(site.pick.choice([
        "modify qos normal set MaxJobsAccruePerUser=2", "modify qos normal set MaxJobsAccruePerAccount=3",
        "modify account science set GrpJobsAccrue=3", "modify account physics set MaxJobsAccrue=1"]))


def node_limit(site):
    site.sacctmgr.append(site.pick.choice(["modify qos normal set MaxTRESPerUser=node=3", "modify account science set GrpTRES=node=4"]))


def job_limit(site):
    site.sacctmgr.append(site.pick.choice([
        "modify qos normal set MaxJobsPerUser=3", f"modify account genomes set GrpTRES=cpu={2 * site.cpus}",
        f"modify account science set GrpTRESRunMins=cpu={3 * site.cpus * LONGEST_MINUTES}"]))


def owners(site):
    site.conf.append(f"PartitionName=owner Nodes=n[1-2] PriorityJobFactor=10 PriorityTier={site.pick.choice([1, 2])} AllowAccounts=chemistry")
    for partitions in ("owner,general", "general,owner", "owner"):
        site.offer(f"-p {partitions} -c {site.cpus // 2}", 0.5, users=["u03", "u04"])


def preemption(site):
    site.conf += ["PreemptType=preempt/qos", "PreemptMode=CANCEL"]
    site.sacctmgr += ["add qos scavenger UsageFactor=0.25", "modify qos normal set Preempt=scavenger Priority=10",
                      "modify account root set qos=normal,scavenger defaultqos=normal"]
    site.offer(f"--qos=scavenger -c {site.cpus // 2}", 0.3)
    site.offer("--qos=scavenger -c 2", 1 / site.cpus)


def reservation(site, name, options):
    command = f"scontrol create reservation reservationname={name} users=root {options}"
    site.actions.append((0.1, lambda rec: rec.admin(command)))


def reserved_cores(site):
    reservation(site, "course", "starttime=2026-10-05T06:00:00 duration=480 nodes=n[2-3] corecnt=2,2")


def maintenance(site):
    reservation(site, "firmware", "starttime=2026-10-05T15:00:00 duration=90 nodes=n[3-4] flags=maint,ignore_jobs")


def held_requeue(site):
    def hold_one(rec):
        running = [job for job, array, state, _ in rec.queue() if state == "RUNNING" and job == array]
        if running:
            rec.admin(f"scontrol requeuehold {running[-1]}")
            rec.gone(running[-1])
    site.actions += [(4, hold_one), (7, hold_one)]


def spent_limit(site):
    site.conf.append("AccountingStorageEnforce=associations,limits,qos,safe")
    site.sacctmgr.append(f"modify account language set GrpTRESMins=cpu={site.cpus * 700}")


def closed_partition(site):
    site.conf.append("PartitionName=old Nodes=n[1-2] State=DOWN")
    site.offer("-p old -c 2", 0, users=["u06"])


def nice_values(site):
    site.offer("-c 4 --nice=3000", 4 / site.cpus)


def licences(site):
    site.conf += ["Licenses=solver:2", "AccountingStorageTRES=gres/gpu,gres/gpu:a100" + site.pick.choice(["", ",license/solver"])]
    site.offer("-c 2 -L solver:1", 2 / site.cpus)


PARTS = [hyperthreads, whole_nodes, uncounted_memory, gpus, accrual_limit, node_limit, job_limit, owners, preemption, reserved_cores,
         maintenance, held_requeue, spent_limit, closed_partition, nice_values, licences]


def draw_site(seed):
    pick = random.Random(f"site {seed}")
    site = Site(pick, general=pick.randint(4, 6), cores=pick.choice([8, 12, 16]))
    # Four seeds in a row have every part between them.
    order = random.Random(f"parts {(seed - 1) // 4}").sample(PARTS, len(PARTS))
    chosen = {*order[(seed - 1) % 4::4], *pick.sample(PARTS, 2)}
    site.parts = [part for part in PARTS if part in chosen]
    site.threads = 2 if hyperthreads in chosen else 1
    weights = {"Fairshare": [10000, 100000], "Age": [5000, 20000], "JobSize": [0, 1000, 10000], "Partition": [0, 5000], "QOS": [0, 2000]}
    site.conf += [
        "SchedulerType=sched/backfill",
        "SchedulerParameters=batch_sched_delay=0,sched_min_interval=0" + pick.choice(["", ",bf_resolution=300", ",bf_max_job_user=4"]),
        f"PriorityMaxAge={pick.choice([1, 7])}-0", f"PriorityDecayHalfLife={pick.choice([1, 7])}-0",
        *(f"PriorityWeight{name}={pick.choice(values)}" for name, values in weights.items()),
        *pick.choice([[], [], ["PriorityFlags=NO_FAIR_TREE"], ["PriorityWeightTRES=CPU=2000,Mem=500"]]),
        "DefMemPerCPU=2000", f"PartitionName=DEFAULT MaxTime={LONGEST_MINUTES}",
        f"PartitionName=general Nodes={site.add_nodes('n', site.general)} Default=YES PriorityJobFactor=1"]
    everyone = list(ACCOUNTS)
    site.offer("-c 3", 3 / site.cpus, users=everyone)
    site.offer(f"-c {site.cpus // 2}", 0.5, users=everyone)
    site.offer(f"-n {site.cpus + 4}", 1.4)
    site.offer(f"-N 2 --ntasks-per-node={site.cpus}", 2)
    site.offer(f"-c 2 --mem={2500 * site.cpus}", 0.5)
    for part in site.parts:
        part(site)
    return site


def draw_jobs(site, first):
    """Bursts of jobs, whose run times are scaled so that each pool is offered about as much as it can do."""
    pick, jobs = site.pick, []
    while len(jobs) < SUBMISSIONS:
        options, pool, nodes, users = pick.choice(site.kinds)
        user, when, chained = pick.choice(users), first + pick.uniform(0, SUBMITTING), pick.random() < 0.1
        for place in range(pick.choice([1, 1, 2, 4]) if nodes else 1):
            when += pick.randint(3, 60)
            jobs.append({"submit": int(when), "user": user, "account": ACCOUNTS[user], "options": options, "pool": pool, "nodes": nodes,
                         "length": pick.lognormvariate(0, 0.7), "follows": chained and place > 0, "code": 0,
                         "cancel_after": pick.randint(300, 3 * HOUR) if pick.random() < 0.04 else None})
    for job in jobs:
        offered = sum(other["length"] * other["nodes"] for other in jobs if other["pool"] == job["pool"])
        room = SUBMITTING * sum(node.startswith(job["pool"]) for node in site.nodes)
        job["seconds"] = min(int(job["length"] * room / offered) + 60, LONGEST_MINUTES * 50)
        wanted = job["seconds"] / 60 * pick.uniform(1.1, 3)
        job["limit"] = min([minutes for minutes in (30, 60, 120, 240) if minutes >= wanted] + [LONGEST_MINUTES])
    return sorted(jobs, key=lambda job: job["submit"])


class SiteRecorder(CampusRecorder):
    command_line = frozenset({"u02", "u04", "u07"})

    def save(self, about):
        super().save(about)
        for path in [*self.out.glob("*/*"), *self.out.glob("scontrol-*")]:
            if path.name not in KEPT and path != self.out / "3-final/sacct.psv":
                path.unlink()


def plan(seed):
    site = draw_site(seed)

    def build(rec):
        shares = [site.pick.choice([10, 20, 50]) for _ in range(5)]
        setup(rec, "add account science fairshare={}\nadd account physics parent=science fairshare={}\n"
                   "add account chemistry parent=science fairshare={}\nadd account genomes fairshare={}\n"
                   "add account language fairshare={}".format(*shares))
        setup(rec, "\n".join([*(f"add user {user} account={account}" for user, account in ACCOUNTS.items()), *site.sacctmgr]))
        rec.workload, last = draw_jobs(site, rec.time(START) + 600), {}
        for job in rec.workload:
            rec.at(job["submit"], rec.submit_script, job, last)
        for hour, action in site.actions:
            rec.at(rec.time(START) + hour * HOUR + 17, action, rec)
        rec.at("2026-10-05T10:00:00", rec.snapshot, "1-early", database=True)
        rec.at("2026-10-05T17:00:00", rec.snapshot, "2-middle", database=True)
        rec.at(END, rec.snapshot, "3-final", database=True)
    build.__doc__ = f"Seed {seed}: " + ", ".join(part.__name__.replace("_", " ") for part in site.parts) + "."
    return {"cluster": "site", "zone": "UTC", "start": START, "end": "2026-10-06T12:05:00", "settings": "\n".join(site.conf),
            "nodes": site.nodes, "recorder": SiteRecorder, "build": build}


SCENARIOS["random"] = plan
