"""differential.py SEED CONFIGURATIONS SCRIPTS: compares `sfair fits` with Slurm, inside the lab's `mixed` scenario.

Each seeded script goes to sfair, to `sbatch --test-only`, and into the queue of the idle cluster. Prints each
disagreement, and then how often each outcome came up as JSON.
"""
import collections
import json
import os
import random
import re
import subprocess
import sys
import time
from pathlib import Path

seed, configurations, scripts = map(int, sys.argv[1:])
pick = random.Random(seed)
CONF = Path(os.environ["SLURM_CONF"])
USER = ["setpriv", "--reuid=u01", "--regid=u01", "--clear-groups"]

QOS = {
    "week": "MaxWall=300",
    "strict": "Flags=DenyOnLimit MaxWall=300 MaxTRESMins=cpu=600",
    "small": "MaxTRES=cpu=6,mem=20000",
    "denying": "Flags=DenyOnLimit MaxTRES=cpu=6,gres/gpu=2",
    "beyond": "Flags=PartitionTimeLimit,PartitionMaxNodes GrpWall=200",
}
ACCOUNTS = {"dept": "", "team": "parent=dept", "brief": "MaxWall=90", "narrow": "MaxTRES=cpu=8 MaxSubmitJobs=2"}

# Of each list, a line has at most one entry.
GENERAL = [
    ["EnforcePartLimits=ALL", "EnforcePartLimits=ANY", "EnforcePartLimits=yes"],
    ["DefMemPerCPU=500", "DefMemPerNode=4000"],
    ["DefCpuPerGPU=2"],
]
NODES = ["n1,n2", "n[1-2],h1", "h1", "g1", "g1", "n1,g1", "ALL", "ALL"]
PARTITION = [
    ["MaxTime=100", "MaxTime=100 DefaultTime=20", "MaxTime=1-0", "DefaultTime=200"],
    ["DefMemPerCPU=1000", "DefMemPerCPU=3000", "DefMemPerNode=8000"],
    ["DefCpuPerGPU=3", "DefCpuPerGPU=4", "DefMemPerGPU=11000", "DefCpuPerGPU=2 DefMemPerGPU=15000"],
    ["MaxNodes=1", "MinNodes=2", "MaxMemPerNode=12000", "MaxMemPerCPU=3000", "MaxCPUsPerNode=6", "OverSubscribe=EXCLUSIVE"],
    ["QOS=small", "QOS=week", "AllowAccounts=dept,brief", "DenyAccounts=dept", "AllowQos=normal,week", "DenyQos=strict"],
]
RARE_PARTITION = ["State=DOWN", "State=DRAIN", "State=INACTIVE", "ReqResv=YES", "RootOnly=true", 'Nodes=""']

OPTIONS = [
    (0.7, ["-t 10", "-t 10", "--time=1:30:00", "--time 101", "-t 250", "-t2-0", "--time=0"]),
    (0.7, ["-p a", "-p b", "-p c", "--partition=d", "-p a,b", "-p c,d", "--part=b,c,d"]),
    (0.4, [f"--qos={name}" for name in QOS]),
    (0.3, [f"-A {name}" for name in ACCOUNTS]),
    (0.3, ["-N 1", "-N1", "--nodes=2", "-N 1-2", "-N 3"]),
    (0.4, ["-n 1", "-n 2", "-n4", "--ntasks=7", "-n 12", "-n 20", "--ntasks-per-node=3", "--ntasks-per-node=9"]),
    (0.3, ["-c 1", "-c 2", "-c3", "--cpus-per-task=8", "-c 13"]),
    (0.3, ["--mem=1G", "--mem=14000", "--mem 20G", "--mem=0", "--mem-per-cpu=500M", "--mem-per-cpu=4G"]),
    (0.3, ["--gres=gpu:1", "--gres=gpu:a100:2", "-G 4", "--gpus=3", "--gpus-per-node=2", "--gpus-per-task=1", "-G 5",
           "-G 2 --cpus-per-gpu=3", "-G 2 --mem-per-gpu=20G", "-G 4 --gpus-per-task=2", "-G 3 --gres=gpu:2",
           "--gpus-per-socket=1", "-G 2 --ntasks-per-gpu=2", "--gres=gpu:v100:1", "--gres=nic:1"]),
    (0.25, ["-C intel", "-C amd&ib", "-C 'intel|amd'", "-C arm", "-w n1", "-w n[1-2]", "-w g1", "-w n9", "-x n1", "-x n9",
            "-x n[1-2],h1", "--tmp=500", "--tmp=2G", "--mincpus=10", "--exclusive", "--hint=nomultithread",
            "--threads-per-core=2", "--ntasks-per-socket=2", "--cores-per-socket=6", "-O"]),
    (0.2, ["-L matlab:4", "-L matlab:5", "-L abaqus", "--array=1-2", "--array=10-11", "--array=9-10", "-J 'two words'",
           "--mail-type=END,FAIL", "--signal=B:USR1@60", "--requeue", "--nice=5", "--open-mode=append", "--export=ALL",
           "-m block:cyclic", "--time-min=5", "--comment=a#b", "-Q", "--no-requeue", "--dependency=singleton"]),
    (0.12, ["--cpu-per-task=4", "--N=2", "--n=2", "--me=1G", "--mem=1.5G", "--mem=4 G", "--mem-per-cpu=1G", "--time=2h",
            "--mail-type=DONE", "--requeue=yes", "-Z", "--nodes=2-1", "--nodes=1,2", "--array=5-1", "--array=1-x", "-J two words",
            "--job-name", "--signal=USR9", "--begin=soon", "--dependency=afterok:$JOB", "--exclusive=yes", "--hint=fast",
            "--tres-per-task=cpu=2", "--qos=week,normal", "-p A", "--nice=-5", "-J 'open", "-m spread", "--time-min=400",
            "--reservation=none", "--kill-on-invalid-dep=maybe", "--cpus-per-gpu=2", "--gres=gpu:-1", "--ntasks=$N"]),
]
FORMS = [
    lambda text: text.replace("\n", "\r\n"),
    lambda text: "\ufeff" + text,
    lambda text: "\n" + text,
    lambda text: text.removeprefix("#!/bin/sh\n"),
    lambda text: text + "\0",
    lambda text: text.replace("#SBATCH", "true\n#SBATCH", 1),
    lambda text: text.replace("#SBATCH", " #SBATCH", 1),
]


def run(*command: str | Path, check: bool = False) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, errors="replace", check=check, timeout=30)


def tick() -> None:
    """Steps the lab's clock, since the scheduler runs at most once a second."""
    with open(os.environ["LAB_CLOCK"], "r+b") as clock:
        now = int.from_bytes(clock.read(8), "little")
        clock.seek(0)
        clock.write((now + 1).to_bytes(8, "little"))
    time.sleep(0.02)


def some(lists: list[list[str]], chance: float) -> list[str]:
    return [pick.choice(entries) for entries in lists if pick.random() < chance]


def set_up() -> None:
    lines = [f"add qos {name} {limits}" for name, limits in QOS.items()]
    lines += [f"add account {name} {limits} qos=normal,{','.join(QOS)}" for name, limits in ACCOUNTS.items()]
    for line in [*lines, f"add user u01 account={','.join(ACCOUNTS)} defaultaccount=team"]:
        run("sacctmgr", "-i", *line.split(), check=True)
    time.sleep(0.5)  # slurmdbd passes changes on to slurmctld in the background


def configure(base: str) -> list[str]:
    lines = some(GENERAL, 0.5)
    for name in "abcd":
        keys = [f"Nodes={pick.choice(NODES)}", *some(PARTITION, 0.4), *some([RARE_PARTITION], 0.1)]
        lines.append(f"PartitionName={name} {' '.join(keys)}{' Default=True' * (name in 'ab')}")
    CONF.write_text(base + "\n".join(lines) + "\n")
    run("scontrol", "reconfigure", check=True)
    run("sfair", "pull", "--db", os.environ["DB"], "--slurm-conf", CONF, "--settings-from", "always", check=True)
    return lines


def script() -> str:
    options = [pick.choice(entries) for chance, entries in OPTIONS if pick.random() < chance]
    pick.shuffle(options)
    text = "#!/bin/sh\n" + "".join(f"#SBATCH {option}\n" for option in options) + "exit 0\n"
    return pick.choice(FORMS)(text) if pick.random() < 0.04 else text


def sfair() -> tuple[str, str]:
    done = run("sfair", "fits", "job.sh", "--user", "u01")
    assert "a fault in sfair" not in done.stderr, done.stderr
    if "Slurm may start the job anyway" in done.stderr:
        return "unsure", done.stderr
    if done.returncode == 2 or "would refuse" in done.stdout:
        return "refused", done.stdout + done.stderr
    if "may still refuse" in " ".join(done.stdout.split()):
        return "unsure", done.stderr
    return "starts" if done.stdout.startswith("This job fits") else "queued", done.stdout


def slurm() -> tuple[str, str]:
    """What becomes of the job, and what Slurm says of it."""
    done = run(*USER, "sbatch", "--parsable", "--chdir=/tmp", "--output=/dev/null", "job.sh")
    if done.returncode:
        return "refused", done.stderr
    deadline, rounds = time.monotonic() + 60, 0
    while True:
        shown = run("scontrol", "show", "job", done.stdout.strip()).stdout
        has_started = bool(re.search(r"JobState=(?!PENDING)", shown))
        # The reason that a job is given on submission can be that of only one of its partitions.
        rounds += not re.search(r"Reason=(None|Resources|Priority|BeginTime)", shown)
        if has_started or rounds > 4 or time.monotonic() > deadline - 50:
            break
        tick()
    run("scancel", "--user=u01", "--state=PENDING")
    while run("squeue", "--noheader").stdout:
        assert time.monotonic() < deadline, "the job does not end"
        tick()
    return "starts" if has_started else "queued", " ".join(re.findall(r"\b(?:Reason|TimeLimit|TRES|NodeList)=\S+", shown))


set_up()
base = "".join(line for line in CONF.read_text().splitlines(keepends=True) if not line.startswith("PartitionName"))
outcomes = collections.Counter()
for _ in range(configurations):
    lines = configure(base)
    for _ in range(scripts):
        text = script()
        Path("job.sh").write_bytes(text.encode())
        tested = run(*USER, "sbatch", "--test-only", "--chdir=/tmp", "job.sh")
        (ours, our_words), (theirs, their_words) = sfair(), slurm()
        outcomes[ours if ours == "unsure" else theirs] += 1
        if ours == "unsure":
            continue
        outcomes["refused or queued, unlike sfair's word"] += "starts" not in (ours, theirs) and ours != theirs
        # With several partitions, --test-only can fail for a job that then starts.
        is_tested = not re.search(r"-p \w,|--part=", text)
        if (ours == "starts") != (theirs == "starts") or (ours == "starts" and is_tested and tested.returncode):
            print(f"sfair: {ours}, Slurm: {theirs}", repr(text), *lines, our_words, their_words, tested.stderr, sep="\n")
print(json.dumps(outcomes))
