"""Makes inputs with their right answers, and runs the loops that need no server. Results go to standard output."""

import io
import itertools
import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import work
from PIL import Image

WORDS = "the a of river market engine quietly seven green letter northern unexpected runs buys library 2031 and".split()  # noqa: SIM905
CALLERS = 32
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def texts():
    """From 4 to 128 words, with as many below 23 as above."""
    random = np.random.default_rng(1)
    return [" ".join(random.choice(WORDS, int(2 ** random.uniform(2, 7)))) for _ in range(4 * CALLERS)]


def embeddings():
    embed = work.Embedder(threads=0)
    return [{"text": text, "embedding": embed([text])[0].tolist()} for text in texts()]


def rate(run, items, seconds, clock=time.perf_counter):
    """Counts whole passes over the items, after one to warm up."""
    run(items)
    began = clock()
    for passes in itertools.count(1):
        run(items)
        if clock() - began >= float(seconds):
            return passes * len(items) / (clock() - began)


def onnx(workers, batch, seconds):
    """Only the session is timed. Like a server, it may sort no more texts than there are callers."""
    workers, batch, all_texts = int(workers), int(batch), texts()
    embed = work.Embedder(max(len(os.sched_getaffinity(0)) // workers, 1))
    ordered = [text for i in range(0, len(all_texts), CALLERS) for text in sorted(all_texts[i : i + CALLERS], key=len)]
    feeds = [embed.tokenize(ordered[i : i + batch]) for i in range(0, len(ordered), batch)]
    with ThreadPoolExecutor(workers) as pool:
        return batch * rate(lambda feeds: list(pool.map(lambda f: embed.session.run(None, f), feeds)), feeds, seconds)


def prepare(file):
    image = Image.open(io.BytesIO(file))
    width, height = (int(256 * side / min(image.size)) for side in image.size)
    left, top = round((width - 224) / 2), round((height - 224) / 2)
    image = image.resize((width, height), Image.Resampling.BILINEAR).crop((left, top, left + 224, top + 224))
    planes = np.asarray(image).transpose(2, 0, 1).astype(np.float32, order="C")
    planes /= 255
    planes -= MEAN[:, None, None]
    planes /= STD[:, None, None]
    return planes


def photos(folder, width, height):
    """Writes noise whose detail falls with its frequency, as a photograph's does."""
    random, size = np.random.default_rng(1), (int(height), int(width))
    frequency = np.hypot(*np.meshgrid(np.fft.fftfreq(size[0]), np.fft.rfftfreq(size[1]), indexing="ij")) + 0.002
    for i in range(8):
        luma, *colours = (np.fft.irfft2(np.fft.rfft2(random.normal(size=size)) / frequency**1.2) for _ in range(4))
        pixels = np.stack([luma + colour / 3 for colour in colours], axis=-1)
        path = Path(folder, f"{i}.jpg")
        Image.fromarray(np.clip(128 + 50 * pixels / pixels.std(), 0, 255).astype(np.uint8)).save(path, quality=90)
        path.with_suffix(".want").write_bytes(prepare(path.read_bytes()).tobytes())
    return sorted(str(path.with_suffix("")) for path in Path(folder).glob("*.jpg"))


def pillow(folder, seconds):
    files = [path.read_bytes() for path in Path(folder).glob("*.jpg")]
    return rate(lambda files: [prepare(file).shape for file in files], files, seconds, time.process_time)


def plot(path, curves):
    """curves maps each server's name to its points of requests/s, p50 ms and p99 ms."""
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "fixed"}
    figure = Figure(figsize=(10, 4), layout="constrained")
    for column, axes in enumerate(figure.subplots(1, 2, sharey=True), 1):
        for name, points in json.loads(curves).items():
            line = np.array(points)
            axes.loglog(line[:, 0], line[:, column], "o-" if "jetinfer" in name else ".--", label=name)
        axes.set(xlabel="Requests/s offered", ylabel=f"{['p50', 'p99'][column - 1]}, ms")
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center")
    figure.savefig(path, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
