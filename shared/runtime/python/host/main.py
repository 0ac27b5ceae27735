"""Starts the process that hosts one instance of a Python model."""

import importlib.util
import os
import sys

if __name__ == "__main__":
    if sys.version_info < (3, 10):  # noqa: UP036 - JETINFER_PYTHON may name any interpreter
        sys.exit("jetinfer needs Python 3.10 or newer, but " + sys.executable + " is " + sys.version.split()[0])
    if importlib.util.find_spec("numpy") is None:
        sys.exit("Python models need numpy; install it for " + sys.executable + ", or unset JETINFER_PYTHON")

    # Python leaves the script's folder out under PYTHONSAFEPATH.
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path.insert(0, here)
    from jetinfer_host import logs
    from jetinfer_host.serve import main

    sys.path[:] = [entry for entry in sys.path if entry != here]
    logs.install()
    main()
