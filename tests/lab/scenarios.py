"""The clusters that the lab records. Each function sets up the accounts, then plans the timeline."""
import time

from cluster import THREE_NODES
from recorder import DAY, HOUR, Recorder

USERS = [f"u{n:02}" for n in range(1, 25)]
SCENARIOS = {}
PLAIN = """
PartitionName=batch Nodes=n1,n2 Default=YES DefMemPerCPU=2000 MaxTime=7-0
PartitionName=gpu Nodes=g1 DefMemPerCPU=4000 MaxTime=7-0
"""


def scenario(cluster, zone, start, end, settings, nodes=THREE_NODES, recorder=Recorder, name=None):
    def register(function):
        SCENARIOS[name or function.__name__] = {
            "cluster": cluster, "zone": zone, "start": start, "end": end, "settings": settings, "nodes": nodes, "recorder": recorder, "build": function}
        return function
    return register


def setup(rec, lines):
    for line in lines.strip().splitlines():
        rec.cluster.sacctmgr(line)
    time.sleep(0.5)  # slurmdbd passes changes on to slurmctld in the background


def workload(rec, members, count, first, last, qos=("normal",), gpus=0.2):
    """Random jobs from `members` (user, account, weight), with arrays, failures and time-outs among them."""
    pick = rec.random
    for _ in range(count):
        user, account, _weight = pick.choices(members, [member[2] for member in members])[0]
        seconds = min(int(pick.lognormvariate(9, 1.3)) + 1, 3 * DAY)
        options = ["--qos", pick.choice(qos)]
        if pick.random() < gpus:
            options += ["-p", "gpu", f"--gres=gpu:a100:{pick.choice([1, 1, 2])}", "-c", str(pick.choice([2, 4, 7]))]
        else:
            options += ["-n", str(pick.choice([1, 1, 2, 3, 8, 16, 24, 80])), f"--mem-per-cpu={pick.choice([500, 1500, 2000, 3000])}"]
        luck = pick.random()
        if luck < 0.05:
            options.append("--array=1-3")
        limit = max(seconds // 90, 1) if 0.05 < luck < 0.10 else None
        rec.at(pick.uniform(rec.time(first), rec.time(last)), rec.submit, user, account, seconds, *options,
               limit=limit, code=int(luck > 0.9))


@scenario("alpine", "Europe/Berlin", "2026-03-20T00:00:00", "2026-04-07T12:00:00", """
PriorityDecayHalfLife=7-0
PriorityWeightFairshare=100000
PartitionName=batch Nodes=n1,n2 Default=YES DefMemPerCPU=2000 MaxTime=7-0 TRESBillingWeights="CPU=1.0,Mem=0.25G"
PartitionName=gpu Nodes=g1 DefMemPerCPU=4000 MaxTime=7-0 TRESBillingWeights="CPU=0.5,Mem=0.125G,GRES/gpu=12.5"
""")
def fairtree(rec):
    """Fair Tree on a deep tree: fractional billing, usage factors, parent and zero shares, ties, a requeue, a suspension, a change to summer time."""
    share = lambda: rec.random.choice([1, 2, 5, 10, 25, 40])
    setup(rec, f"""
add qos high UsageFactor=2
add qos low UsageFactor=0.5
add qos free UsageFactor=0
modify account root set qos=normal,high,low,free defaultqos=normal
add account science fairshare={share()}
add account engineering fairshare={share()}
add account idle-a,idle-b fairshare=7
add account guests fairshare=0
add account physics parent=science fairshare={share()}
add account biology parent=science fairshare={share()}
add account genomics parent=biology fairshare={share()}
add account passthrough parent=engineering fairshare=parent
add account robotics parent=passthrough fairshare={share()}
add account cfd parent=engineering fairshare={share()}
add user u01 account=physics fairshare={share()}
add user u02,u03 account=physics
add user u04,u05,u06 account=genomics fairshare=parent
add user u07 account=biology fairshare={share()}
add user u08 account=passthrough fairshare={share()}
add user u09,u10 account=robotics
add user u11 account=cfd partition=batch fairshare={share()}
add user u11 account=cfd partition=gpu fairshare={share()}
add user u01 account=cfd fairshare={share()}
add user u12 account=cfd fairshare=0
add user u13 account=guests
add user u14,u15 account=idle-a
add user u16,u17,u18 account=idle-b
""")
    members = [("u01", "physics"), ("u02", "physics"), ("u04", "genomics"), ("u05", "genomics"), ("u07", "biology"),
               ("u08", "passthrough"), ("u09", "robotics"), ("u10", "robotics"), ("u11", "cfd"), ("u01", "cfd"),
               ("u12", "cfd"), ("u13", "guests")]
    workload(rec, [(*member, rec.random.randint(1, 6)) for member in members], 260, "2026-03-20T01:00:00",
             "2026-04-07T11:00:00", qos=("normal", "normal", "normal", "high", "low", "free"))

    def pause(job):
        rec.at(rec.cluster.now + 2 * HOUR + 17, rec.admin, f"scontrol suspend {job}")
        rec.at(rec.cluster.now + 5 * HOUR + 431, rec.admin, f"scontrol resume {job}")
    rec.at("2026-03-22T09:00:07", rec.submit, "u02", "physics", 9 * HOUR, "-n", "6", "--requeue",
           then=lambda job: rec.at(rec.cluster.now + 4 * HOUR + 11, rec.requeue, job))
    rec.at("2026-04-01T09:00:07", rec.submit, "u09", "robotics", 12 * HOUR, "-n", "10", then=pause)
    rec.at("2026-03-24T10:00:03", lambda: rec.at(rec.cluster.now + 900, rec.cancel, rec.submit("u01", "physics", HOUR, "--hold")))
    rec.at("2026-03-25T10:00:03", rec.submit, "u07", "biology", DAY, "-n", "4",
           then=lambda job: rec.at(rec.cluster.now + 5000, rec.cancel, job))
    rec.at("2026-03-28T22:10:09", rec.submit, "u10", "robotics", 3 * DAY, "-n", "3")
    rec.at("2026-04-06T20:01:09", rec.submit, "u05", "genomics", 2 * DAY, "-n", "5")
    rec.at("2026-03-23T12:00:00", rec.snapshot, "1-early")
    rec.at("2026-03-30T12:00:00", rec.snapshot, "2-middle", database=True)
    rec.at("2026-04-07T12:00:00", rec.snapshot, "3-final", database=True)


@scenario("elbe", "Europe/Berlin", "2026-02-20T00:00:00", "2026-03-12T12:00:00", """
PriorityFlags=NO_FAIR_TREE
PriorityUsageResetPeriod=MONTHLY
PriorityDecayHalfLife=0
PriorityWeightFairshare=100000
""" + PLAIN)
def monthly(rec):
    """Flat accounts with monthly budgets, users on fairshare=parent, the classic formula, no decay. p-climate has used exactly half of its budget by 3 March."""
    hours = {"p-climate": 3600, "p-fusion": 36000, "p-proteins": 30000, "p-optics": 24000, "p-lingua": 18000, "p-idle": 3600}
    for index, (account, budget) in enumerate(hours.items()):
        setup(rec, f"""add account {account} fairshare={budget // 100} GrpTRESMins=cpu={budget * 60}
add user {USERS[2 * index]},{USERS[2 * index + 1]} account={account} fairshare=parent""")
    members = [(USERS[2 * index + k], account, 1) for index, account in enumerate(hours) for k in (0, 1) if 0 < index < 5]
    workload(rec, members, 70, "2026-02-20T01:00:00", "2026-02-28T23:00:00", gpus=0)
    workload(rec, members, 70, "2026-03-01T08:00:00", "2026-03-12T11:00:00", gpus=0)
    rec.at("2026-02-27T12:00:31", rec.submit, "u03", "p-fusion", 3 * DAY, "-n", "4")
    rec.at("2026-03-01T06:00:13", rec.submit, "u01", "p-climate", 45 * HOUR, "-n", "40")
    for user, account in [("u01", "p-climate"), ("u03", "p-fusion"), ("u11", "p-idle")]:
        rec.at("2026-03-03T11:00:00", rec.submit, user, account, HOUR, "-n", "128", "-N", "2")
    rec.at("2026-02-28T12:00:00", rec.snapshot, "1-february", database=True)
    rec.at("2026-03-03T12:00:00", rec.snapshot, "2-third-of-march")
    rec.at("2026-03-12T12:00:00", rec.snapshot, "3-final", database=True)


@scenario("sierra", "America/Los_Angeles", "2026-10-24T00:00:00", "2026-11-08T12:00:00", """
PriorityFlags=DEPTH_OBLIVIOUS,MAX_TRES
PriorityDecayHalfLife=3-0
PriorityCalcPeriod=10
FairShareDampeningFactor=2
PriorityWeightFairshare=100000
PartitionName=batch Nodes=n1,n2 Default=YES DefMemPerCPU=2000 MaxTime=7-0 TRESBillingWeights="CPU=1.0,Mem=0.5G"
PartitionName=gpu Nodes=g1 DefMemPerCPU=4000 MaxTime=7-0 QOS=gpu-part TRESBillingWeights="CPU=1.0,GRES/gpu=8"
""")
def budgets(rec):
    """Nested GrpTRESMins, NoDecay and partition QOS, GrpTRESRunMins, the depth-oblivious formula with MAX_TRES, a change from summer time."""
    setup(rec, """
modify qos gpu-part set GrpTRESMins=gres/gpu=500000
add qos bought Flags=NoDecay GrpTRESMins=cpu=400000 Priority=100
add qos student Flags=NoDecay
add qos priority MaxTRESMinsPerJob=cpu=1198080 GrpTRESRunMins=cpu=1198080
modify account root set qos=normal,bought,student,priority defaultqos=normal
add account students fairshare=20 GrpTRESMins=cpu=300000
add account team-a,team-b,team-c parent=students GrpTRESMins=cpu=120000
add account research fairshare=70
add account lab-x parent=research fairshare=3
add account lab-y parent=research fairshare=1
add account exploratory fairshare=10
add user u01,u02 account=team-a
add user u03 account=team-b
add user u04 account=team-c
add user u05,u06 account=lab-x
add user u07 account=lab-y fairshare=3
add user u08 account=lab-y
add user u09 account=exploratory partition=batch GrpTRESRunMins=cpu=110000
""")
    first, last = "2026-10-24T01:00:00", "2026-11-08T11:00:00"
    workload(rec, [("u01", "team-a", 3), ("u02", "team-a", 1), ("u03", "team-b", 2), ("u04", "team-c", 1)], 45, first, last, qos=("student",), gpus=0)
    workload(rec, [("u05", "lab-x", 4), ("u06", "lab-x", 1), ("u07", "lab-y", 2), ("u08", "lab-y", 2)], 110, first, last, qos=("normal", "normal", "bought"), gpus=0.3)
    rec.at("2026-11-01T00:40:09", rec.submit, "u06", "lab-x", 3000, "-p", "gpu", "--gres=gpu:a100:1")
    rec.at("2026-11-01T01:20:09", rec.submit, "u06", "lab-x", 3000, "-c", "2", "-p", "gpu")
    rec.at("2026-11-08T06:00:05", rec.submit, "u09", "exploratory", 20 * HOUR, "-n", "10", limit=30 * 60)
    rec.at("2026-11-08T11:00:05", rec.submit, "u09", "exploratory", 80 * HOUR, "-n", "30", limit=90 * 60)
    for day in ("10-31", "11-08"):  # this formula reads siblings' usage as of the last time anyone asked
        rec.at(f"2026-{day}T11:50:00", rec.cluster.run, "sshare", "-a")
    rec.at("2026-10-31T12:00:00", rec.snapshot, "1-middle", database=True)
    rec.at("2026-11-08T12:00:00", rec.snapshot, "2-final", database=True)


@scenario("tundra", "UTC", "2026-06-01T00:00:00", "2026-06-15T12:00:00", """
PriorityFlags=NO_FAIR_TREE
PriorityDecayHalfLife=14-0
PriorityWeightFairshare=100000
""" + PLAIN)
def churn(rec):
    """A 10/90 split under the classic formula while admins work: new shares, a usage reset, a deleted user, a new usage factor, a reservation, a node down, a resize."""
    setup(rec, """
add qos rush UsageFactor=2
modify account root set qos=normal,rush defaultqos=normal
add account a fairshare=10
add account b fairshare=90
add account b1,b2 parent=b
add user u01,u02 account=a
add user u03,u04 account=b1
add user u05,u06 account=b2
""")
    members = [("u01", "a", 3), ("u02", "a", 1), ("u03", "b1", 3), ("u04", "b1", 2), ("u05", "b2", 3)]
    workload(rec, members, 150, "2026-06-01T01:00:00", "2026-06-15T11:00:00", qos=("normal", "normal", "rush"))
    rec.at("2026-06-01T00:20:03", rec.submit, "u06", "b2", 20 * HOUR, "-n", "12")
    rec.at("2026-06-01T00:10:03", rec.submit, "u03", "b1", 9 * HOUR, "-N", "2", "-n", "8", "--ntasks-per-node=4",
           then=lambda job: rec.at(rec.cluster.now + 3 * HOUR + 5, rec.admin, f"scontrol update job={job} NodeList=n1"))
    rec.at("2026-06-03T12:00:00", rec.snapshot, "1-before", database=True)
    rec.at("2026-06-04T09:01:30", rec.admin, "sacctmgr -i modify account b1 set fairshare=3")
    rec.at("2026-06-05T09:01:30", rec.admin, "sacctmgr -i delete user u06")
    rec.at("2026-06-06T09:01:30", rec.admin, "sacctmgr -i modify qos rush set UsageFactor=3")
    rec.at("2026-06-07T12:00:00", rec.snapshot, "2-changed")
    rec.at("2026-06-08T09:01:30", rec.admin, "sacctmgr -i modify user u02 account=a set RawUsage=0")
    rec.at("2026-06-09T09:01:30", rec.admin, "scontrol create reservation=course start=now duration=600 nodes=g1 accounts=a flags=ignore_jobs")
    rec.at("2026-06-09T11:01:30", rec.submit, "u01", "a", 2 * HOUR, "-p", "gpu", "-n", "4", "--reservation=course")
    rec.at("2026-06-11T09:01:30", rec.admin, "scontrol update node=g1 state=drain reason=disk")
    rec.at("2026-06-12T15:31:30", rec.admin, "scontrol update node=g1 state=resume")
    rec.at("2026-06-15T12:00:00", rec.snapshot, "3-final", database=True)


@scenario("brook", "UTC", "2026-03-01T00:00:00", "2026-03-01T00:00:00", """
PriorityFlags=NO_FAIR_TREE
PriorityDecayHalfLife=1-0
PriorityCalcPeriod=30
PriorityWeightFairshare=100000
""" + PLAIN)
def bare(rec):
    """The classic formula with a short half-life, and no accounts or jobs: a test adds its own."""


MIXED_NODES = {
    "n1": "Sockets=2 CoresPerSocket=4 RealMemory=16000 Feature=intel,ib TmpDisk=1000",
    "n2": "Sockets=2 CoresPerSocket=4 RealMemory=16000 Feature=intel",
    "h1": "Sockets=2 CoresPerSocket=4 ThreadsPerCore=2 RealMemory=32000 Feature=amd,ib",
    "g1": "Sockets=2 CoresPerSocket=6 RealMemory=48000 Gres=gpu:a100:4 Feature=amd",
}


@scenario("marsh", "UTC", "2026-03-01T00:00:00", "2026-03-01T00:00:00", """
Licenses=matlab:4
PartitionName=batch Nodes=ALL Default=YES
""", nodes=MIXED_NODES)
def mixed(rec):
    """Small nodes that differ in threads, features, disk and GPUs, and no accounts or jobs: a test adds its own."""
