"""Lets a test drive a live cluster: one JSON request on each line of stdin, one JSON reply on stdout."""
import json
import subprocess
import sys


def serve(recorder):
    cluster = recorder.cluster
    print(json.dumps({"root": str(cluster.root)}), flush=True)
    for line in sys.stdin:
        request, reply = json.loads(line), {}
        if "run" in request:
            uid = cluster.uids.get(request.get("user"))
            done = subprocess.run(request["run"], env=cluster.env, input=request.get("stdin", ""), capture_output=True, text=True,
                                  errors="replace", cwd=request["cwd"], user=uid, group=uid, timeout=300, check=False)
            reply = {"code": done.returncode, "stdout": done.stdout, "stderr": done.stderr}
        elif "submit" in request:
            reply = {"job": recorder.submit(*request["submit"], limit=request.get("limit"))}
            recorder.settle()
        elif "advance" in request:
            until = cluster.now + request["advance"]
            recorder.play(recorder.iso(until))
            cluster.advance(max(until, cluster.now))
            recorder.settle()
        elif "flush" in request:
            recorder.flush()
        print(json.dumps(reply | {"now": cluster.now}), flush=True)
