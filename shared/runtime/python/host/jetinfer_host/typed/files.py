"""The nodes for bytes, paths and images, and the temporary files of uploads."""

import base64
import contextlib
import fcntl
import io
import mimetypes
import os
import re
import shutil
import tempfile
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .nodes import Layout, Mismatch, Node, Schema, expected

ANY, PREFIX = "*/*", "jetinfer-upload-"
SUFFIX = re.compile(r"(\.[A-Za-z0-9]{1,16}){1,2}$")
# Only Python's own table, so that the answer does not depend on the machine. It lacks these.
TYPES = mimetypes.MimeTypes()
for _suffix, _type in {
    ".wav": "audio/wav",
    ".flac": "audio/flac",
    ".ogg": "audio/ogg",
    ".m4a": "audio/mp4",
    ".webp": "image/webp",
    ".md": "text/markdown",
}.items():
    TYPES.add_type(_type, _suffix)
SIGNATURES = {
    ".png": rb"\x89PNG\r\n",
    ".jpg": rb"\xff\xd8\xff",
    ".gif": rb"GIF8[79]a",
    ".webp": rb"RIFF....WEBP",
    ".tiff": rb"II\*\x00|MM\x00\*",
    ".wav": rb"RIFF....WAVE",
    ".mp3": rb"ID3[\x02-\x04]|\xff[\xfb\xf3\xf2]",
    ".flac": rb"fLaC",
    ".ogg": rb"OggS",
    ".m4a": rb"....ftypM4A",
    ".mp4": rb"....ftyp(iso|mp4|avc)",
    ".webm": rb"\x1a\x45\xdf\xa3",
    ".pdf": rb"%PDF-",
    ".zip": rb"PK\x03\x04",
    ".gz": rb"\x1f\x8b\x08",
    ".npy": rb"\x93NUMPY",
    ".parquet": rb"PAR1",
}


@dataclass
class File:
    """The content of a file. Its label is a suffix, a media type, or empty."""

    data: bytes
    label: str = ""

    def __len__(self) -> int:
        return len(self.data)


class Uploads:
    """The temporary files of one call. Their folder is locked, so that sweep can tell it from a killed process's."""

    def __init__(self) -> None:
        self._folder, self._lock, self._count = "", -1, 0

    def add(self, data: bytes, suffix: str) -> Path:
        # A sweep may take a folder before it is locked.
        while not self._folder or not os.path.isdir(self._folder):
            self.close()
            self._folder = tempfile.mkdtemp(prefix=PREFIX)
            with contextlib.suppress(FileNotFoundError):
                self._lock = os.open(self._folder, os.O_RDONLY)
                fcntl.flock(self._lock, fcntl.LOCK_EX)
        self._count += 1
        path = Path(self._folder, f"upload{self._count}{suffix}")
        path.write_bytes(data)
        return path

    def close(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
        if self._lock >= 0:
            os.close(self._lock)
        self._folder, self._lock = "", -1


# Those of the call whose inputs are being read.
uploads: ContextVar[Uploads] = ContextVar("uploads")


def sweep() -> None:
    """Removes the uploads of processes that were killed in the middle of a call."""
    for folder in Path(tempfile.gettempdir()).glob(PREFIX + "*"):
        with contextlib.suppress(OSError):
            lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder)
            finally:
                os.close(lock)


def decode(value: Any) -> File:
    """Reads a file out of JSON. Bare text is never one, since it could be the content, its base64 or a path."""
    if isinstance(value, File):
        return value
    if not isinstance(value, dict) or not isinstance(value.get("b64"), str):
        raise expected('a file, as {"b64": "..."}', value)
    text = "".join(value["b64"].split()).rstrip("=")
    try:
        data = base64.b64decode(text + "=" * (-len(text) % 4), altchars=b"-_", validate=True)
    except ValueError:
        raise Mismatch('"b64" does not hold base64') from None
    suffix = SUFFIX.search(str(value.get("filename", ""))[-255:])
    return File(data, suffix[0] if suffix else str(value.get("content_type", "")))


class Binary(Node):
    """bytes. Its subclasses are the other files."""

    def __init__(self, content_type: str = ANY) -> None:
        self.content_type = content_type
        self.layout = Layout(content_type=content_type)
        # What an answer says of the file, unless the declaration is a range.
        self._label = "" if content_type.endswith("/*") else content_type

    def schema(self) -> Schema:
        return {"type": "string", "format": "binary", "contentMediaType": self.content_type}

    def read(self, value: Any) -> Any:
        return decode(value).data

    def write(self, value: Any) -> File:
        if not isinstance(value, bytes | bytearray | memoryview):
            raise expected("bytes", value)
        return File(bytes(value), self._label)


class Stored(Binary):
    """A Path."""

    def read(self, value: Any) -> Path:
        file = decode(value)
        return uploads.get().add(file.data, self._suffix(file))

    def _suffix(self, file: File) -> str:
        """Goes by the sender's file name, then the content, then the type that was sent or declared."""
        if SUFFIX.fullmatch(file.label):
            return file.label
        for suffix, signature in SIGNATURES.items():
            if re.match(signature, file.data, re.DOTALL):
                return suffix
        known = (kind for kind in (file.label, self.content_type) if kind != "application/octet-stream")
        return next(filter(None, (TYPES.guess_extension(kind.partition(";")[0]) for kind in known)), "")

    def write(self, value: Any) -> File:
        # Text is refused, so that no caller's words are ever opened as a path by mistake.
        if not isinstance(value, os.PathLike):
            raise expected("a Path", value)
        path = Path(value)
        try:
            data = path.read_bytes()
        except OSError as error:
            raise Mismatch(f"the file {path.name} cannot be read: {error.strerror}") from None
        return File(data, self._label or TYPES.types_map[True].get(path.suffix.lower(), ""))


class Picture(Binary):
    """A PIL image, which is answered as PNG unless another type is declared."""

    def __init__(self, content_type: str) -> None:
        from PIL import Image

        super().__init__(content_type)
        Image.init()
        self._pillow = Image
        # Pillow reads EPS by running Ghostscript on it.
        self._formats = [name for name in Image.ID if name != "EPS"]
        self._label = self._label or "image/png"
        self.format = next((name for name in Image.SAVE if Image.MIME.get(name) == self._label), None)

    def read(self, value: Any) -> Any:
        data = decode(value).data
        try:
            image = self._pillow.open(io.BytesIO(data), formats=self._formats)
            image.load()
        except self._pillow.UnidentifiedImageError:
            raise Mismatch(f"its {len(data)} bytes are not an image") from None
        except Exception as error:
            raise Mismatch(f"the image cannot be read: {error}") from None
        return image

    def write(self, value: Any) -> File:
        if not isinstance(value, self._pillow.Image):
            raise expected("a PIL image", value)
        if value.mode in ("CMYK", "YCbCr", "HSV") or (self.format == "JPEG" and value.mode in ("RGBA", "LA", "P")):
            value = value.convert("RGB")
        buffer = io.BytesIO()
        try:
            value.save(buffer, self.format)
        except (OSError, ValueError) as error:
            raise Mismatch(f"the image cannot be saved: {error}") from None
        return File(buffer.getvalue(), self._label)
