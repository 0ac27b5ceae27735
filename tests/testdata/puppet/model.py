"""Does what each row of `command` says, and answers with its tag and process id.

Tests steer it with files in the control folder: loading waits while `hold-load-TAG` exists,
the command `hold` waits while `hold` does, and all calls fail while $PUPPET_SICK does.
"""

import fcntl
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from identity import TAG


def wait_while(path):
    while path.exists():
        time.sleep(0.01)


class Model:
    def load(self, context):
        self.control = Path(context.parameters["control"])
        print("loading", TAG)
        wait_while(self.control / f"hold-load-{TAG}")
        if TAG.startswith("broken"):
            raise RuntimeError("the weights are missing")

    def predict(self, inputs):
        if "PUPPET_SICK" in os.environ and Path(os.environ["PUPPET_SICK"]).exists():
            raise RuntimeError("the device is gone")
        commands = [command.decode() for command in inputs["command"]]
        if "work" in commands:
            time.sleep(0.005)
        for command in commands:
            if command not in ("answer", "work"):
                print(command, TAG, "rows", len(commands))
                getattr(self, command)()
        return {"tag": [TAG] * len(commands), "pid": [os.getpid()] * len(commands)}

    def unload(self):
        print("unloading", TAG)

    def warm(self):
        wait_while(self.control / f"hold-warm-{TAG}")

    def hold(self):
        wait_while(self.control / "hold")

    def complain(self):
        print("a complaint", file=sys.stderr)

    def refuse(self):
        raise ValueError("not this one")

    def fail(self):
        raise KeyError("a bug")

    def exit(self):
        os._exit(7)

    def kill(self):
        os.kill(os.getpid(), signal.SIGKILL)

    def hang(self):
        time.sleep(600)

    def spawn(self):
        """Shares a lock with a subprocess, so that it is free only once both have ended."""
        self.lock = os.open(self.control / "lock", os.O_CREAT | os.O_RDWR)
        fcntl.flock(self.lock, fcntl.LOCK_EX)
        subprocess.Popen(["sleep", "600"], pass_fds=[self.lock])
