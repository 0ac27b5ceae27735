"""Starts the Triton that comes with nvidia-pytriton. As a script, it passes its arguments on."""

import os
import site
import sys
import sysconfig
from pathlib import Path


def become(flags):
    packages = Path(site.getsitepackages()[0])
    server = packages / "pytriton" / "tritonserver"
    stub = server / "backends" / "python" / "triton_python_backend_stub"
    if not stub.exists():
        stub.symlink_to(server / "python_backend_stubs" / sysconfig.get_python_version() / stub.name)
    os.environ["LD_LIBRARY_PATH"] = f"{sysconfig.get_config_var('LIBDIR')}:{packages / 'nvidia_pytriton.libs'}"
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    os.environ["PYTHONPATH"] = str(packages)
    program = server / "bin" / "tritonserver"
    os.execv(program, [program, f"--backend-directory={server / 'backends'}", "--exit-timeout-secs=1", *flags])


if __name__ == "__main__":
    become(sys.argv[1:])
