"""Reads the signature of a typed class at a push. It takes a request on its input, and writes the answer to a file."""

import faulthandler
import importlib.util
import json
import os
import sys
from pathlib import Path

if __name__ == "__main__":
    if sys.version_info < (3, 10):  # noqa: UP036 - JETINFER_PYTHON may name any interpreter
        sys.exit("jetinfer needs Python 3.10 or newer, but " + sys.executable + " is " + sys.version.split()[0])
    if importlib.util.find_spec("numpy") is None:
        sys.exit("Python models need numpy; install it for " + sys.executable + ", or unset JETINFER_PYTHON")

    # Python leaves the script's folder out under PYTHONSAFEPATH.
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path.insert(0, here)
    from jetinfer_host.typed.describing import describe

    sys.path[:] = [entry for entry in sys.path if entry != here]
    request = json.load(sys.stdin)
    faulthandler.enable()
    faulthandler.dump_traceback_later(request["seconds"], exit=True)
    Path(request["answer"]).write_text(json.dumps(describe(request), allow_nan=False, separators=(",", ":")))
    # An ordinary exit would wait for threads that the import has started.
    os._exit(0)
