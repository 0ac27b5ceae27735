"""What the benchmark asks a peer to serve. It is in a variable so that the peer's worker processes see it too."""

import json
import os

_plan = json.loads(os.environ["BENCH_PLAN"])

STEPS = _plan["steps"]
# The length of a row of numbers.
WIDTH = _plan["width"]
ADDRESS = "127.0.0.1"
PORT = _plan["port"]
WORKERS = _plan["workers"]
THREADS = max(len(os.sched_getaffinity(0)) // WORKERS, 1)
# A batch of 1 turns batching off.
BATCH = _plan["batch"]
WAIT_MS = _plan["wait_ms"]
# Whether to use the peer's one further option; see its script.
VARIANT = _plan["variant"]
