"""The model code that every server runs. A step takes a batch of rows and returns one."""

import numpy as np

REPOSITORY = "Xenova/all-MiniLM-L6-v2"


def noop(x):
    return x


def scale(x):
    return x * np.float32(2)


def shift(x):
    return x + np.float32(1)


def negate(x):
    return -x


class Embedder:
    """Does what examples/embeddings does."""

    def __init__(self, threads):
        import onnxruntime
        from huggingface_hub import hf_hub_download
        from tokenizers import Tokenizer

        self.tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
        self.tokenizer.enable_truncation(256)
        self.tokenizer.enable_padding()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self.session = onnxruntime.InferenceSession(hf_hub_download(REPOSITORY, "onnx/model.onnx"), options)

    def tokenize(self, texts):
        encodings = self.tokenizer.encode_batch([text.decode() if isinstance(text, bytes) else text for text in texts])
        fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
        return {name: np.array([getattr(e, field) for e in encodings], np.int64) for name, field in fields.items()}

    def __call__(self, texts):
        tokens = self.tokenize(np.ravel(np.asarray(texts, object)))
        hidden = self.session.run(None, tokens)[0]
        sums = (hidden * tokens["attention_mask"][..., None].astype(np.float32)).sum(axis=1)
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def load(step, threads=1):
    return Embedder(threads) if step == "embed" else globals()[step]


def as_rows(step, rows):
    """Turns what a server has parsed from JSON into a step's input."""
    return rows if step == "embed" else np.asarray(rows, np.float32)
