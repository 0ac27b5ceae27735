"""Makes files that bend the rules of their formats, or use their rarer parts. Pillow decides which are images."""

import io
import itertools
import re
import struct
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

Files = Iterator[tuple[str, bytes]]


def saved(image: Image.Image, kind: str, **options: Any) -> bytes:
    data = io.BytesIO()
    image.save(data, kind, **options)
    return data.getvalue()


def segment(marker: int, body: bytes) -> bytes:
    return struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body


def split_jpeg(data: bytes) -> tuple[list[bytes], bytes]:
    """Returns the segments up to the first scan's header, and the rest."""
    segments: list[bytes] = []
    at = 2
    while not segments or segments[-1][1] != 0xDA:
        end = at + 2 + int.from_bytes(data[at + 2 : at + 4])
        segments.append(data[at:end])
        at = end
    return segments, data[at:]


def plane_by_plane(image: Image.Image, sampling: list[tuple[int, int]], extra: bytes = b"") -> bytes:
    """Pillow writes few samplings, but a scan of one component is coded like a grey file."""
    across, down = (max(factors) for factors in zip(*sampling, strict=True))
    frame, scans = struct.pack(">BHHB", 8, image.height, image.width, len(sampling)), b""
    for i, (band, (h, v)) in enumerate(zip(image.split(), sampling, strict=True)):
        size = (-(-image.width * h // across), -(-image.height * v // down))
        segments, rest = split_jpeg(saved(band.resize(size), "JPEG", quality=60 + 10 * i))
        frame += bytes([i + 1, h << 4 | v, 0])
        scans += b"".join(s for s in segments if s[1] in (0xDB, 0xC4))
        scans += segment(0xDA, bytes([1, i + 1, 0, 0, 63, 0])) + rest[:-2]
    return b"\xff\xd8" + extra + segment(0xC0, frame) + scans + b"\xff\xd9"


def jpegs(rgb: Image.Image) -> Files:
    def without(data: bytes, marker: int) -> bytes:
        segments, rest = split_jpeg(data)
        return data[:2] + b"".join(s for s in segments if s[1] != marker) + rest

    plain, cmyk = saved(rgb, "JPEG"), Image.merge("CMYK", [*rgb.split(), rgb.convert("L").rotate(180)])
    segments, rest = split_jpeg(plain)
    head, progressive = plain[: -len(rest)], saved(rgb, "JPEG", progressive=True)
    yield "no-tables", without(plain, 0xC4)
    yield "no-tables-422", without(saved(rgb, "JPEG", subsampling=1, restart_marker_rows=1), 0xC4)
    yield "no-tables-gray", without(saved(rgb.convert("L"), "JPEG"), 0xC4)
    yield "no-steps", without(plain, 0xDB)
    yield "no-jfif", without(plain, 0xE0)
    for name, junk in {"junk": b"ab\0", "fill": b"\xff\xff", "stuffed": b"\xff\0", "restart": b"\xff\xd3"}.items():
        yield f"between-{name}", plain[:2] + junk.join(segments) + rest
        yield f"before-end-{name}", plain[:-2] + junk + plain[-2:]
    yield "trailer", plain + b"junk\xff\xd8\xff\xc0"
    yield "padded-no-end", plain[:-2] + bytes(64)
    yield "two-pictures", saved(rgb, "MPO", save_all=True, append_images=[rgb.rotate(180)])
    yield "zero-selection", head[:-3] + bytes(3) + rest
    yield "same-ids", head.replace(b"\2\x11\1\3\x11\1", b"\1\x11\1\1\x11\1")[:-8] + b"\0\1\x11\1\x11\0\x3f\0" + rest
    yield "empty-comment", plain[:2] + b"\xff\xfe\0\2" + plain[2:]
    yield "ended-early", head + rest[: len(rest) // 2] + b"\xff\xd9"
    yield "cut", plain[:-40]
    yield "progressive-cut", progressive[:-40]
    yield "progressive-no-end", progressive[:-2]
    yield "progressive-junk", progressive.replace(b"\xff\xc4", b"\0\0\xff\xc4")
    restarts = saved(rgb, "JPEG", subsampling=0, restart_marker_blocks=2)
    marks = [found.start() for found in re.finditer(rb"\xff[\xd0-\xd7]", restarts)]
    yield "restart-junk", restarts[: marks[2]] + b"junk" + restarts[marks[2] :]
    yield "restart-lost", restarts[: marks[2]] + restarts[marks[3] :]
    yield "restart-repeated", restarts[: marks[3]] + restarts[marks[2] :]
    yield "restart-misnumbered", restarts.replace(b"\xff\xd2", b"\xff\xd6")
    yield "restart-cut", restarts[: marks[3]]
    yield "cmyk-progressive", saved(cmyk, "JPEG", progressive=True)
    yield "cmyk-420", saved(cmyk, "JPEG", subsampling=2)
    yield "cmyk-no-adobe", without(saved(cmyk, "JPEG"), 0xEE)
    yield "rgb-no-adobe", without(saved(rgb, "JPEG", keep_rgb=True), 0xEE)
    yield "ycck", plane_by_plane(cmyk, [(2, 2), (1, 1), (1, 1), (2, 2)], segment(0xEE, b"Adobe\0d\0\0\0\0\2"))
    for name in [
        "111111",
        "121111",
        "411111",
        "421111",
        "141111",
        "311111",
        "222112",
        "112222",
        "222222",
        "412121",
        "312111",
    ]:
        factors = [(int(name[i]), int(name[i + 1])) for i in (0, 2, 4)]
        yield f"sampling-{name}", plane_by_plane(rgb.convert("YCbCr"), factors)


def pngs(rgb: Image.Image) -> Files:
    def chunk(kind: bytes, body: bytes, damage: int = 0) -> bytes:
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body) ^ damage)

    def start(depth: int = 8, color: int = 2, interlace: int = 0) -> bytes:
        return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", struct.pack(">IIBBBBB", *rgb.size, depth, color, 0, 0, interlace))

    def rows(samples: Any) -> bytes:
        return b"".join(b"\0" + row.tobytes() for row in samples)

    pixels, end = np.asarray(rgb), chunk(b"IEND", b"")
    packed = zlib.compress(rows(pixels))
    data, gray = chunk(b"IDAT", packed), chunk(b"IDAT", zlib.compress(rows(pixels[..., 0])))
    yield "bad-crc-before", start() + chunk(b"tEXt", b"a\0b", 1) + data + end
    yield "bad-crc-after", start() + data + chunk(b"tEXt", b"a\0b", 1) + end
    yield "bad-crc-pixels", start() + chunk(b"IDAT", packed, 1) + end
    yield "bad-crc-end", start() + data + chunk(b"IEND", b"", 1)
    yield "no-end", start() + data
    yield "trailer", start() + data + end + b"junk"
    yield "more-rows", start() + chunk(b"IDAT", zlib.compress(rows(pixels) * 2)) + end
    yield "after-stream", start() + chunk(b"IDAT", packed + b"junk") + end
    yield "many-chunks", start() + chunk(b"IDAT", b"") + chunk(b"IDAT", packed[:9]) + chunk(b"IDAT", packed[9:]) + end
    yield "cut", start() + data[:-60]
    yield "palette-in-gray", start(color=0) + chunk(b"PLTE", bytes(6)) + gray + end
    yield "late-transparency", start() + data + chunk(b"tRNS", bytes(6)) + end
    yield "short-palette", start(color=3) + chunk(b"PLTE", bytes(range(90))) + gray + end
    yield (
        "early-transparency",
        start(color=3) + chunk(b"tRNS", bytes(2)) + chunk(b"PLTE", bytes(range(256)) * 3) + gray + end,
    )
    passes = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2)]
    woven = b"".join(rows(pixels[y::down, x::across]) for x, y, across, down in passes)
    yield "interlaced-no-end", start(interlace=1) + chunk(b"IDAT", zlib.compress(woven))
    for bits in (1, 2, 4):
        yield f"palette{bits}-no-end", saved(rgb.quantize(1 << bits), "PNG", bits=bits)[:-12]
    yield "default-image", saved(rgb, "PNG", save_all=True, default_image=True, append_images=[rgb.rotate(180)] * 2)


def gifs(rgb: Image.Image) -> Files:
    plain, clear = saved(rgb.quantize(16), "GIF"), saved(rgb.quantize(16), "GIF", transparency=3)
    frame = 13 + 3 * 16
    yield "not-interlaced", saved(rgb.quantize(16), "GIF", interlace=False)
    yield "no-end", plain[:-1]
    yield "cut", plain[:-40]
    yield "small-screen", plain[:6] + struct.pack("<HH", 5, 5) + plain[10:]
    yield "large-screen", plain[:6] + struct.pack("<HH", 60, 50) + plain[10:]
    yield "large-clear-screen", clear[:6] + struct.pack("<HH", 60, 50) + clear[10:]
    yield "moved", plain[: frame + 1] + struct.pack("<HH", 3, 2) + plain[frame + 5 :]
    yield "junk", plain[:frame] + b"\0\0!\x77\1a\0" + plain[frame:]
    yield "no-palette", plain[:10] + b"\0" + plain[11:13] + plain[frame:]
    yield "short-palette", plain[:10] + b"\x82" + plain[11 : 13 + 3 * 8] + plain[frame:]
    yield "more-rows", plain[: frame + 7] + struct.pack("<H", 9) + plain[frame + 9 :]


def bmps(rgb: Image.Image) -> Files:
    def bmp(depth: int, pixels: bytes, coding: int = 0, table: bytes = b"", header: int = 40, sign: int = 1) -> bytes:
        info = struct.pack("<IiiHHI", header, rgb.width, sign * rgb.height, 1, depth, coding) + bytes(20)
        info = struct.pack("<IHHHH", 12, *rgb.size, 1, depth) if header == 12 else info
        info = (info + table).ljust(header, b"\0")
        return b"BM" + struct.pack("<III", 0, 0, 14 + len(info)) + info + pixels

    noise = np.random.default_rng(2).bytes(4 * rgb.width * rgb.height)
    for depth in (1, 4, 8, 16, 24, 32):
        colors = 1 << depth if depth <= 8 else 0
        yield f"{depth}", bmp(depth, noise, table=noise[: 4 * colors])
        yield f"{depth}-top-down", bmp(depth, noise, table=noise[: 4 * colors], sign=-1)
        yield f"{depth}-os2", bmp(depth, noise, table=noise[: 3 * colors], header=12)
    yield "565", bmp(16, noise, 3, struct.pack("<3I", 0xF800, 0x7E0, 0x1F))
    for header in (56, 108, 124):
        yield f"masks-{header}", bmp(32, noise, 3, struct.pack("<4I", 0xFF, 0xFF00, 0xFF0000, 0xFF000000), header)
    yield "masks-high", bmp(32, noise, 3, struct.pack("<3I", 0xFF000000, 0xFF0000, 0xFF00))
    yield "cut", bmp(24, noise[:500])
    for depth, plain in [(8, b"\0\5abcde\0"), (4, b"\0\6abc\0")]:
        runs = b"".join(bytes([9, 17 * y % 256]) + plain + bytes([y % 5 + 1, 0x3C, 0, 0]) for y in range(rgb.height))
        yield f"runs{depth}", bmp(depth, runs + b"\0\1", 1 if depth == 8 else 2, noise[: 4 << depth])
        yield f"runs{depth}-cut", bmp(depth, runs[:50], 1 if depth == 8 else 2, noise[: 4 << depth])


def pieced_tiff(samples: Any, order: str, planar: bool, tile: int, photometric: int, **more: int) -> bytes:
    """Pillow writes neither tiles nor separate planes."""
    height, width, count = samples.shape
    samples = samples.astype(samples.dtype.newbyteorder(order))
    across, down = (tile, tile) if tile else (width, 8)
    if tile:
        samples = np.pad(samples, [(0, -height % tile), (0, -width % tile), (0, 0)])
    planes = [samples[..., i] for i in range(count)] if planar else [samples]
    corners = itertools.product(planes, range(0, height, down), range(0, width, across))
    pieces = [zlib.compress(plane[y : y + down, x : x + across].tobytes()) for plane, y, x in corners]
    sizes = [len(piece) for piece in pieces]
    offsets = list(itertools.accumulate(sizes[:-1], initial=8))
    tags = {
        256: [width],
        257: [height],
        258: [8 * samples.itemsize] * count,
        259: [8],
        262: [photometric],
        277: [count],
    }
    tags |= {284: [1 + planar]} | {int(tag[1:]): [value] for tag, value in more.items()}
    tags |= {322: [tile], 323: [tile], 324: offsets, 325: sizes} if tile else {273: offsets, 278: [down], 279: sizes}
    body, entries = b"".join(pieces), b""
    for tag, values in sorted(tags.items()):
        entries += struct.pack(order + "HHII", tag, 4, len(values), values[0] if len(values) == 1 else 8 + len(body))
        body += struct.pack(f"{order}{len(values)}I", *values)
    start = (b"II" if order == "<" else b"MM") + struct.pack(order + "HI", 42, 8 + len(body))
    return start + body + struct.pack(order + "H", len(tags)) + entries + bytes(4)


def tiffs(rgb: Image.Image) -> Files:
    pixels, gray = np.asarray(rgb), rgb.convert("L")
    wide = np.asarray(gray).astype(np.float32) * 1.7 - 40
    cmyk = Image.merge("CMYK", [*rgb.split(), gray])
    for mode in ("RGB", "L", "YCbCr", "CMYK"):
        yield f"jpeg-{mode}", saved(rgb.convert(mode), "TIFF", compression="jpeg", strip_size=1000)
    kinds = {"la": rgb.convert("LA"), "float": Image.fromarray(wide), "int": Image.fromarray(wide.astype(np.int32))}
    kinds |= {"rgb": rgb, "cmyk": cmyk, "gray16": Image.fromarray(np.asarray(gray).astype(np.uint16) * 250)}
    for name, image in kinds.items():
        yield name, saved(image, "TIFF")
        yield f"{name}-predicted", saved(image, "TIFF", compression="tiff_lzw", tiffinfo={317: 2}, strip_size=1000)
    yield "float-predicted3", saved(kinds["float"], "TIFF", compression="tiff_adobe_deflate", tiffinfo={317: 3})
    yield "zstd", saved(rgb, "TIFF", compression="zstd")
    yield "big", saved(rgb, "TIFF", big_tiff=True)
    yield "padded", saved(rgb.convert("RGBX"), "TIFF")
    yield "ycbcr", saved(rgb.convert("YCbCr"), "TIFF", compression="tiff_lzw")
    yield "negative", saved(gray, "TIFF", tiffinfo={262: 0})
    yield "reversed", saved(rgb.convert("1"), "TIFF", compression="tiff_lzw", tiffinfo={266: 2})
    yield "cut", saved(rgb, "TIFF")[:-40]
    for order, planar, tile in itertools.product("<>", [False, True], [0, 16]):
        name = f"{'planes' if planar else 'pixels'}-{tile}-{'little' if order == '<' else 'big'}"
        yield name, pieced_tiff(pixels, order, planar, tile, 2)
        yield f"{name}-16", pieced_tiff(pixels.astype(np.uint16) * 250, order, planar, tile, 2)
    yield "premultiplied", pieced_tiff(np.dstack([pixels // 2, pixels.max(axis=2)]), "<", False, 0, 2, t338=1)
    yield "signed16", pieced_tiff(wide.astype(np.int16)[..., None], "<", False, 0, 1, t339=2)


def webps(rgb: Image.Image) -> Files:
    plain = saved(rgb, "WEBP", lossless=True)
    yield "trailer", plain + b"junk"
    yield "profile", saved(rgb, "WEBP", lossless=True, icc_profile=b"odd", xmp=b"<x/>")
    yield "cut", plain[:-40]


def odd_files(rgb: Image.Image) -> Files:
    for kind, make in {"jpg": jpegs, "png": pngs, "gif": gifs, "bmp": bmps, "tiff": tiffs, "webp": webps}.items():
        for name, data in make(rgb):
            yield f"odd-{name}.{kind}", data
