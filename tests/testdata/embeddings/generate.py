# /// script
# requires-python = ">=3.11"
# dependencies = ["sentence-transformers==6.3.0", "torch==2.16.0", "transformers==5.27.1"]
# ///
"""Writes sentence-transformers' own embeddings of texts from empty to over-long."""

import json
from pathlib import Path

from sentence_transformers import SentenceTransformer

HERE = Path(__file__).resolve().parent
SAMPLE = HERE.parents[2] / "examples" / "embeddings" / "samples" / "sentence.json"

TEXTS = [
    json.loads(SAMPLE.read_text())["text"][0],  # The test expects the sample first.
    "",
    "Hello",
    "A kitten is napping outside.",
    "Interest rates rose by 0.25% in March, the third increase this year.",
    "Crème brûlée à São Paulo, naïve Straße",
    "東京は日本の首都です。",
    "Shipped it 🚀🎉 at last!",
    "tabs\tand\nnewlines,\x00control\x07characters and   spaces",
    "def add(a, b): return a + b  # [SEP] in code",
    " ".join(f"Train {n} leaves from platform {n % 7}." for n in range(8)),
    # Past 256 tokens the subject changes, so cutting anywhere else gives another embedding.
    "The river runs slowly past the old mill. " * 27 + "Quarterly profits beat every forecast. " * 50,
]

model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
cases = [json.dumps({"text": text, "embedding": model.encode(text).astype(float).round(6).tolist()}) for text in TEXTS]
(HERE / "reference.json").write_text("[\n" + ",\n".join(cases) + "\n]\n")
