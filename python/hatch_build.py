"""Puts the binary that JETINFER_WHEEL_BINARY names into the wheel. Without it, the wheel is pure Python."""

import os
import platform
import re
import subprocess
import sys
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# The parts of glibc, which every manylinux system has.
GLIBC = re.compile(r"lib(c|m|dl|rt|pthread|resolv)\.so\.\d+|ld-linux.*")
# No older one is named by installers for every architecture.
OLDEST_GLIBC_MINOR = 17


class BinaryHook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        binary = os.environ.get("JETINFER_WHEEL_BINARY")
        if binary:
            build_data["shared_scripts"][binary] = "jetinfer"
            build_data["pure_python"] = False
            build_data["tag"] = f"py3-none-{platform_tag(binary)}"


def platform_tag(binary: str) -> str:
    """Names the systems that can run a binary which was built on this one, so that pip refuses all others."""
    machine = platform.machine()
    if sys.platform == "darwin":
        return f"macosx_{platform.mac_ver()[0].split('.')[0]}_0_{machine}"
    headers = subprocess.run(["objdump", "-p", binary], check=True, stdout=subprocess.PIPE, text=True).stdout
    minors = [int(minor) for minor in re.findall(r"\bGLIBC_2\.(\d+)", headers)]
    if minors and all(GLIBC.fullmatch(library) for library in re.findall(r"NEEDED\s+(\S+)", headers)):
        return f"manylinux_2_{max(OLDEST_GLIBC_MINOR, *minors)}_{machine}"
    return f"linux_{machine}"
