# /// script
# requires-python = ">=3.11"
# dependencies = ["numpy==2.4.6", "pillow==13.0.0"]
# ///
"""Writes pillow.zip: small image files, and what Pillow makes of them under each set of options."""

import io
import itertools
import json
import struct
import zipfile
import zlib
from pathlib import Path

import numpy as np
from odd import odd_files
from PIL import Image, ImageOps

FILTERS = ["nearest", "bilinear", "bicubic", "lanczos", "box"]
random = np.random.default_rng(1)
members = {}
cases = []


def picture(width, height):
    """Gradients, hard edges between full colours, and noise: each shows another kind of mistake."""
    y, x = np.mgrid[:height, :width]
    pixels = np.stack([255 * x / width, 255 * y / height, 128 + 127 * np.sin(x / 3 + y / 5)], axis=-1)
    pixels[: height // 3, : width // 4] = (255, 0, 0)
    pixels[height // 2 :, width // 2 : 2 * width // 3] = (0, 0, 255)
    pixels[3 * height // 4 :] = random.integers(0, 256, pixels[3 * height // 4 :].shape)
    return Image.fromarray(pixels.astype(np.uint8))


def save(name, image, **options):
    data = io.BytesIO()
    image.save(data, Image.registered_extensions()[Path(name).suffix], **options)
    members[name] = data.getvalue()
    return name


def save_png16(name, samples, color_type):
    """Pillow cannot write 16-bit colour."""

    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = struct.pack(">IIBBBBB", samples.shape[1], samples.shape[0], 16, color_type, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples))
    members[name] = b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    return name


def center_crop(image, height, width):
    """Rounds as torchvision's CenterCrop does, which pads a small image with black."""

    def start(have, want):
        return round((have - want) / 2) if have >= want else -((want - have) // 2)

    left, top = start(image.width, width), start(image.height, height)
    return image.crop((left, top, left + width, top + height))


def reference(data, options):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    if image.mode.startswith("I;16"):  # convert() would clip it to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    image = image.convert("RGBA").convert("L" if options.get("color") == "gray" else "RGB")
    method = Image.Resampling[options.get("filter", "bilinear").upper()]
    resize, fit = options.get("resize"), options.get("fit")
    if isinstance(resize, int):
        image = image.resize([int(resize * side / min(image.size)) for side in image.size], method)
    elif fit == "pad":
        image = ImageOps.pad(image, resize[::-1], method, (options.get("fill", 0),) * len(image.getbands()))
    elif fit:
        image = ImageOps.fit(image, resize[::-1], method)
    elif resize:
        image = image.resize(resize[::-1], method)
    if crop := options.get("crop"):
        image = center_crop(image, *([crop, crop] if isinstance(crop, int) else crop))
    return np.atleast_3d(np.asarray(image))


def case(file, loss="lossless", **options):
    pixels = reference(members[file], options)
    want = f"want/{len(cases)}"
    members[want] = pixels.tobytes()
    options |= {"datatype": "UINT8", "layout": "nhwc"}
    cases.append({"file": file, "loss": loss, "with": options, "shape": [1, *pixels.shape], "want": want})


def format_cases():
    rgb = picture(23, 17)
    rgba = rgb.copy()
    rgba.putalpha(Image.fromarray(random.choice(np.array([0, 90, 255], np.uint8), (17, 23))))
    cmyk = Image.merge("CMYK", [*rgb.split(), rgb.convert("L").rotate(180)])
    palette, deep = rgb.quantize(32), random.integers(0, 1 << 16, (9, 11, 4), np.uint16)
    animated = {"save_all": True, "append_images": [rgb.rotate(180)]}
    inset = Image.new("RGBA", (40, 30))
    inset.paste(rgb, (6, 4))
    for file in [
        *(save(f"rgb.{kind}", rgb, lossless=True) for kind in ["png", "bmp", "tiff", "webp"]),
        *(save(f"rgba.{kind}", rgba, lossless=True, exact=True) for kind in ["png", "bmp", "tiff", "webp"]),
        *(save(f"gray.{kind}", rgb.convert("L")) for kind in ["png", "bmp", "tiff", "gif"]),
        *(save(f"palette.{kind}", palette) for kind in ["png", "bmp", "tiff", "gif"]),
        *(save(f"bilevel.{kind}", rgb.convert("1")) for kind in ["png", "bmp", "tiff"]),
        *(save(f"transparent.{kind}", palette, transparency=3) for kind in ["png", "gif"]),
        *(save(f"gray16.{kind}", Image.fromarray(deep[..., 0])) for kind in ["png", "tiff"]),
        *(save(f"animated.{kind}", rgb, lossless=True, **animated) for kind in ["png", "gif", "tiff", "webp"]),
        *(save(f"{kind}.tiff", rgb, compression=kind) for kind in ["tiff_lzw", "tiff_adobe_deflate", "packbits"]),
        save("inset.webp", inset, lossless=True, save_all=True, append_images=[inset.rotate(180)]),
        save("fax.tiff", rgb.convert("1"), compression="group4"),
        save("fax-white.tiff", rgb.convert("1"), compression="group4", tiffinfo={262: 0}),
        save("fax3.tiff", rgb.convert("1"), compression="group3"),
        save("gray-alpha.png", rgba.convert("LA")),
        save("cmyk.tiff", cmyk),
        save("cmyk-lzw.tiff", cmyk, compression="tiff_lzw"),
        save_png16("rgb16.png", deep[..., :3], 2),
        save_png16("rgba16.png", deep, 6),
    ]:
        case(file)
    for file in [
        *(save(f"{name}.jpg", rgb, subsampling=i) for i, name in enumerate(["444", "422", "420"])),
        save("even.jpg", picture(32, 24)),
        save("progressive.jpg", rgb, progressive=True),
        save("gray.jpg", rgb.convert("L")),
        save("dot.jpg", picture(1, 1)),
    ]:
        case(file, "jpeg")
        case(file, "jpeg", resize=12, crop=10)
    for file in [save("cmyk.jpg", cmyk), save("keep-rgb.jpg", rgb, keep_rgb=True)]:
        case(file, "jpeg")
        case(file, "jpeg", resize=12, crop=10)
    for file in [save("lossy.webp", rgb), save("lossy-alpha.webp", rgba), save("lossy-moving.webp", rgb, **animated)]:
        case(file, "webp")
    save("unsupported.avif", rgb)
    save("unsupported.tiff", rgb, compression="lzma")


def jpeg_cases():
    """Every way of coding, at widths on both sides of the 128 samples that are transformed together."""
    sizes = itertools.cycle([(3, 40), (127, 9), (129, 17), (261, 18), (16, 16)])
    extras = [{"quality": 100}, {"quality": 5, "optimize": True}, {"restart_marker_blocks": 3}]
    for mode, progressive, extra in itertools.product(["L", 0, 1, 2], [False, True], extras):
        image = picture(*next(sizes)).convert("L" if mode == "L" else "RGB")
        subsampling = 2 if mode == "L" else mode
        case(save(f"coding{len(cases)}.jpg", image, subsampling=subsampling, progressive=progressive, **extra), "jpeg")


def orientation_cases():
    image = picture(37, 9)
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif.endian = "<>"[orientation % 2]
        exif[0x0112] = orientation
        case(save(f"turn{orientation}.jpg", image, exif=exif), "jpeg")
        for kind in ["png", "webp", "tiff"]:
            case(save(f"turn{orientation}.{kind}", image, exif=exif, lossless=True))
        case(f"turn{orientation}.png", resize=6, crop=[5, 4])


def geometry_cases():
    wide, tall = save("wide.png", picture(97, 61)), save("tall.png", picture(30, 131))
    for name in FILTERS:
        for file in [wide, tall]:
            case(file, filter=name, resize=[14, 19])
            case(file, filter=name, resize=18, crop=15)
            case(file, filter=name, resize=[16, 13], fit="crop")
            case(file, filter=name, resize=[20, 21], fit="pad", fill=114)
        case("rgb.png", filter=name, resize=[30, 31])
        case("rgb.png", filter=name, resize=[17, 40])
        case("rgb.png", filter=name, resize=[17, 12], fit="cover")
        case("rgb.png", filter=name, resize=[1, 1])
        case(wide, filter=name, resize=20, color="gray")
    for crop in [8, 10, [12, 16], [20, 9], 26]:
        case("rgb.png", crop=crop)
    case("rgba.png", resize=10)
    case("gray.png", resize=10)
    case("gray.png", resize=[12, 12], fit="pad", color="gray")


def odd_cases() -> list[str]:
    """Returns the files that Pillow refuses."""
    refused = []
    for name, data in odd_files(picture(37, 27)):
        members[name] = data
        try:
            case(name, "jpeg" if name.endswith(".jpg") else "lossless")
        except (OSError, ValueError):
            refused.append(name)
    return refused


def main():
    format_cases()
    orientation_cases()
    geometry_cases()
    jpeg_cases()
    members["refused.json"] = json.dumps(odd_cases())
    members["cases.json"] = json.dumps(cases)
    with zipfile.ZipFile(Path(__file__).with_name("pillow.zip"), "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)


if __name__ == "__main__":
    main()
