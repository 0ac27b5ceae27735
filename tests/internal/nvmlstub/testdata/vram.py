"""Lets a test's model take memory on the stand-in GPU that it was given."""

import fcntl
import os
import pathlib
import tempfile


def allocate(gibibytes: float) -> None:
    """Holds the memory until the process ends. Like CUDA, it fails if the device has too little."""
    uuid = os.environ.get("CUDA_VISIBLE_DEVICES", "")
    if not uuid.startswith("GPU-"):
        return
    state = pathlib.Path(os.environ["NVMLSTUB_STATE"])
    descriptor, _ = tempfile.mkstemp(prefix=f"{uuid}.{os.getpid()}.", dir=state)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    os.write(descriptor, b"%d" % (gibibytes * 2**30))
    if sum(_held(path) for path in state.glob(f"{uuid}.*")) > int((state / f"total.{uuid}").read_text()):
        os.close(descriptor)
        (state / "exhausted").touch()
        raise RuntimeError("CUDA out of memory")


def _held(path: pathlib.Path) -> int:
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return int(file.read() or 0)
    return 0
