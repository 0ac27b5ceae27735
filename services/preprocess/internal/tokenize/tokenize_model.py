"""The tokenize operation, as a Python model."""

import json
from typing import Any

import numpy as np
from numpy.typing import NDArray

try:
    import tokenizers as _tokenizers
except ImportError:
    raise ImportError("tokenize needs the tokenizers package; install it, or unset JETINFER_PYTHON") from None

# JETINFER_PYTHON may bring either of the package's two interfaces.
tokenizers: Any = _tokenizers

PAD_TOKENS = ("[PAD]", "<pad>", "<|pad|>", "<PAD>")
# Three outputs of 8 bytes a token stay well within the size of a reply.
MAX_TOKENS = 1 << 24
# Bounds the work that repeating one text against many pairs can ask for.
MAX_CHARACTERS = 1 << 28


class Encoder:
    """Encodes with tokenizers 1.0 and later."""

    def __init__(self, text: str, max_length: int) -> None:
        self._tokenizer = tokenizers.Tokenizer.from_str(text).compile()
        self._truncation = tokenizers.Truncation(max_length)
        self.special_tokens = [len(self._tokenizer.encode(empty)) for empty in ("", ("", ""))]

    def uncut_length(self, text: str) -> int:
        return len(self._tokenizer.encode(text)) - self.special_tokens[0]

    def singles(self, texts: list[str]) -> Any:
        return self._tokenizer.encode_batch(texts, truncation=self._truncation)

    def pairs(self, texts: list[str], others: list[str]) -> Any:
        return self._tokenizer.encode_batch(list(zip(texts, others, strict=True)), truncation=self._truncation)


class EncoderBefore1:
    """Encodes with tokenizers 0.x."""

    def __init__(self, text: str, max_length: int) -> None:
        self._tokenizer = tokenizers.Tokenizer.from_str(text)
        self._max_length = max_length
        self.special_tokens = [self._tokenizer.num_special_tokens_to_add(is_pair) for is_pair in (False, True)]
        if self._tokenizer.post_processor is None:
            # Only a processor marks the second half of a pair that was encoded apart.
            self._tokenizer.post_processor = tokenizers.processors.Sequence([])

    def uncut_length(self, text: str) -> int:
        self._tokenizer.no_truncation()
        return len(self._tokenizer.encode(text, add_special_tokens=False))

    def singles(self, texts: list[str]) -> Any:
        self._tokenizer.enable_truncation(self._max_length)
        return self._tokenizer.encode_batch(texts)

    def pairs(self, texts: list[str], others: list[str]) -> Any:
        # Given whole pairs, the package keeps every combination of the pieces that it cuts
        # from the two halves, which takes gigabytes for two texts of 8,000 tokens.
        self._tokenizer.no_truncation()
        halves = {text: self._half(text) for text in {*texts, *others}}
        self._tokenizer.enable_truncation(self._max_length)
        encodings = []
        for text, other in zip(texts, others, strict=True):
            (first, first_length), (second, second_length) = halves[text], halves[other]
            # The longer half gets the odd token, so it has to stay the longer one.
            encodings.append(
                self._tokenizer.post_process(first[first_length > second_length], second[second_length > first_length])
            )
        return encodings

    def _half(self, text: str) -> tuple[tuple[Any, Any], int]:
        """Returns a text cut to max_length tokens and to one more, and its full length."""
        encoding = self._tokenizer.encode(text, add_special_tokens=False)
        length = len(encoding)
        if length <= self._max_length:
            return (encoding, encoding), length
        # Each cut forgets what the one before it removed.
        encoding.truncate(self._max_length + 2)
        encoding.truncate(self._max_length + 1)
        shorter = tokenizers.Encoding.merge([encoding])
        shorter.truncate(self._max_length)
        return (shorter, encoding), length


class Model:
    def load(self, context: Any) -> None:
        name, self._max_length = context.parameters["tokenizer"], context.parameters["max_length"]
        try:
            config = json.loads((context.dir / name).read_bytes())
            self._pad_id, self._pad_type_id = _padding(config)
            text = json.dumps(config | {"padding": None, "truncation": None})
            encoder = Encoder if hasattr(tokenizers, "CompiledTokenizer") else EncoderBefore1
            self._encoder = encoder(text, self._max_length)
        except Exception as error:
            raise ValueError(f"cannot read {name} as a Hugging Face tokenizer.json: {error}") from None
        self._check_room(self._encoder.special_tokens[0])

    def predict(self, inputs: dict[str, NDArray[Any]], parameters: dict[str, Any]) -> dict[str, NDArray[np.int64]]:
        columns = [_decode(inputs, name) for name in ("text", "text_pair") if name in inputs]
        if len(columns) == 2 and len(columns[0]) == 1:
            columns[0] *= len(columns[1])
        encodings = self._encoder.singles(*columns) if len(columns) == 1 else self._pairs(*columns)
        # A query string from Python spells it False, which arrives as text.
        if str(parameters.get("truncate")).lower() == "false":
            self._refuse_cuts(columns, encodings)
        return self._pad(encodings)

    def _refuse_cuts(self, columns: list[list[str]], encodings: list[Any]) -> None:
        for row, encoding in enumerate(encodings):
            if len(encoding) < self._max_length:
                continue
            length = self._encoder.special_tokens[len(columns) - 1]
            length += sum(self._encoder.uncut_length(column[row]) for column in columns)
            if length > self._max_length:
                raise ValueError(
                    f"row {row} has {length} tokens, and the model takes {self._max_length}; "
                    "shorten it, or leave truncate on"
                )

    def _pairs(self, texts: list[str], others: list[str]) -> Any:
        if len(texts) != len(others):
            raise ValueError(
                f'"text" has {len(texts)} elements and "text_pair" has {len(others)}; '
                'give the same number, or one "text" for all pairs'
            )
        if (size := sum(map(len, texts))) > MAX_CHARACTERS:
            raise ValueError(f'"text" takes {size} characters over all pairs; the limit is {MAX_CHARACTERS}')
        self._check_room(self._encoder.special_tokens[1])
        return self._encoder.pairs(texts, others)

    def _check_room(self, special_tokens: int) -> None:
        if self._max_length <= special_tokens:
            raise ValueError(
                f"max_length is {self._max_length}, which leaves no room beside {special_tokens} special tokens"
            )

    def _pad(self, encodings: list[Any]) -> dict[str, NDArray[np.int64]]:
        rows, longest = len(encodings), max(map(len, encodings), default=0)
        if rows * longest > MAX_TOKENS:
            raise ValueError(f"{rows} rows of {longest} tokens exceed the limit of {MAX_TOKENS}; send fewer texts")
        ids = np.full((rows, longest), self._pad_id, np.int64)
        types = np.full((rows, longest), self._pad_type_id, np.int64)
        mask = np.zeros((rows, longest), np.int64)
        for row, encoding in enumerate(encodings):
            length = len(encoding)
            ids[row, :length], types[row, :length], mask[row, :length] = encoding.ids, encoding.type_ids, 1
        return {"input_ids": ids, "attention_mask": mask, "token_type_ids": types}


def _padding(config: dict[str, Any]) -> tuple[int, int]:
    """Returns the id and type id to pad with. Many files have a pad token but no padding settings."""
    if padding := config.get("padding"):
        return padding["pad_id"], padding["pad_type_id"]
    added = {token["content"]: token["id"] for token in config.get("added_tokens") or []}
    return next((added[token] for token in PAD_TOKENS if token in added), 0), 0


def _decode(inputs: dict[str, NDArray[Any]], name: str) -> list[str]:
    texts = []
    for row, element in enumerate(inputs[name].tolist()):
        try:
            texts.append(element.decode())
        except UnicodeDecodeError as error:
            raise ValueError(f'"{name}" element {row} is not UTF-8: {error.reason} at byte {error.start}') from None
    return texts
