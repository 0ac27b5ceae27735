# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "pillow==13.0.0",
#     "scikit-image==0.26.0",
#     "torch==2.16.0",
#     "transformers==5.27.1",
# ]
# ///
"""Writes two of scikit-image's CC0 photos, and the top five of transformers' own pipeline for each.

The coffee is by Rachel Michetti, and the cat by Stefan van der Walt.
"""

import json
from pathlib import Path

from PIL import Image
from skimage import data
from transformers import AutoImageProcessor, pipeline

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]

MODEL = "microsoft/resnet-50"
COFFEE = "examples/photos/samples/coffee.jpg"
CAT = "tests/testdata/photos/cat.png"

Image.fromarray(data.coffee()).save(ROOT / COFFEE, quality=75, optimize=True)
Image.fromarray(data.chelsea()).reduce(2).save(ROOT / CAT, optimize=True)

# The image operation resizes as Pillow does. The torchvision backend is one level off in a few samples.
processor = AutoImageProcessor.from_pretrained(MODEL, backend="pil")
classify = pipeline("image-classification", MODEL, image_processor=processor, device="cpu")
cases = []
for path in [COFFEE, CAT]:
    top = classify(str(ROOT / path), top_k=5)
    cases.append({"path": path, "labels": [t["label"] for t in top], "scores": [round(t["score"], 10) for t in top]})
(HERE / "reference.json").write_text(json.dumps(cases, indent=2) + "\n")
