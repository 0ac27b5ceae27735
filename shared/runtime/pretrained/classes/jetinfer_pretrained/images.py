"""Image classification and object detection."""

import io
from collections.abc import Iterator
from typing import Annotated, Any, TypedDict

import numpy as np
from PIL import Image, ImageOps

from .base import Parameters, Saved, best_label, number
from .networks import Feed, load_network, load_torch

FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
MAX_PIXELS = 1 << 26
# Most processors enlarge the shorter side, which would make gigabytes of a thin strip.
MAX_RATIO = 100
# The numbers in one run of the network: those of 32 small images, or of one or two large ones.
RUN_VALUES = 32 * 3 * 224 * 224

Picture = Annotated[bytes, "image/*"]


class Label(TypedDict):
    label: str
    score: float


class Box(TypedDict):
    xmin: int
    ymin: int
    xmax: int
    ymax: int


class Found(TypedDict):
    label: str
    score: float
    box: Box


class Objects(TypedDict):
    objects: list[Found]


class ImageClassifier:
    def load(self, context: Any) -> None:
        self._saved = Saved(context)
        self._processor = self._saved.read("AutoImageProcessor")
        self._network = load_network(self._saved, "AutoModelForImageClassification")
        self._merges = self._ignores_neighbours()

    def predict_batch(self, image: list[Picture]) -> list[Label]:
        answers = []
        for feed, _ in _runs(self._saved, self._processor, image, self._merges):
            for logits in self._network(feed):
                label, score = best_label(self._saved, logits)
                answers.append(Label(label=label, score=score))
        return answers

    def _ignores_neighbours(self) -> bool:
        """A quantised network scales by the whole batch, and an exported one may take only one image."""
        pictures = [Image.new("RGB", (64, 64), "gray"), Image.linear_gradient("L").resize((64, 64)).convert("RGB")]
        feeds = [_prepare(self._saved, self._processor, picture) for picture in pictures]
        alone = self._network(feeds[0])[0]
        try:
            return bool(np.allclose(self._network(_stack(feeds))[0], alone, rtol=0, atol=1e-3))
        except Exception:
            return False


class ObjectDetector:
    def load(self, context: Any) -> None:
        self._saved = Saved(context)
        self._processor = self._saved.read("AutoImageProcessor")
        self._model = load_torch(self._saved, "AutoModelForObjectDetection")

    def predict_batch(self, image: list[Picture], parameters: Parameters) -> list[Objects]:
        import torch

        threshold, answers = number(parameters, "threshold", 0, 1), []
        for feed, sizes in _runs(self._saved, self._processor, image, merges=True):
            with torch.inference_mode():
                outputs = self._model(**{name: torch.from_numpy(x).to(self._model.device) for name, x in feed.items()})
                results = self._processor.post_process_object_detection(outputs, threshold, sizes)
            answers += [Objects(objects=self._objects(result)) for result in results]
        return answers

    def _objects(self, result: dict[str, Any]) -> list[Found]:
        columns = (result["labels"].tolist(), result["scores"].tolist(), result["boxes"].int().tolist())
        found = [
            Found(label=self._saved.labels[label], score=score, box=Box(xmin=left, ymin=top, xmax=right, ymax=bottom))
            for label, score, (left, top, right, bottom) in zip(*columns, strict=True)
        ]
        return sorted(found, key=lambda each: -each["score"])


def _runs(saved: Saved, processor: Any, files: list[bytes], merges: bool) -> Iterator[tuple[Feed, list[Any]]]:
    """Yields the inputs of each run, in order, with the heights and widths of its images.

    Padding changes an answer, so each image is prepared alone, and only those that come out in one shape share a run.
    """
    feeds: list[Feed] = []
    sizes: list[Any] = []
    for row, data in enumerate(files):
        picture = _decode(data, row)
        feed = _prepare(saved, processor, picture)
        pixels = feed["pixel_values"]
        fits = merges and (len(feeds) + 1) * pixels.size <= RUN_VALUES
        if feeds and not (fits and feeds[0]["pixel_values"].shape == pixels.shape):
            yield _stack(feeds), sizes
            feeds, sizes = [], []
        feeds.append(feed)
        sizes.append((picture.height, picture.width))
    yield _stack(feeds), sizes


def _prepare(saved: Saved, processor: Any, picture: Any) -> Feed:
    # timm's processors give only PyTorch's tensors.
    prepared = processor(images=[picture], return_tensors="np" if saved.is_onnx else "pt")
    return {name: np.asarray(value) for name, value in prepared.items()}


def _stack(feeds: list[Feed]) -> Feed:
    return {name: np.concatenate([feed[name] for feed in feeds]) for name in feeds[0]}


def _decode(data: bytes, row: int) -> Any:
    """Turns the image upright, as transformers does."""
    try:
        picture = Image.open(io.BytesIO(data), formats=FORMATS)
        width, height = picture.size
        if width * height > MAX_PIXELS or max(width, height) > MAX_RATIO * min(width, height):
            raise ValueError(
                f"it is {width}x{height}; the limits are {MAX_PIXELS} pixels, and a side {MAX_RATIO} times the other"
            )
        return ImageOps.exif_transpose(picture).convert("RGB")
    except Image.UnidentifiedImageError:
        raise ValueError(f"the {len(data)} bytes in row {row} are no image; send {', '.join(FORMATS)}") from None
    except MemoryError:
        raise
    except Exception as error:
        advice = "; send the whole file" if "truncated" in str(error).lower() else ""
        raise ValueError(f"the image in row {row} cannot be read: {error}{advice}") from None
