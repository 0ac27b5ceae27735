"""Turns texts into tokens, and runs them through a network so that none affects another."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .base import Floats, Parameters, Saved, flag, number
from .networks import load_network

# What is read of one text. Tokenizing takes some hundred bytes for each token, before any is cut.
MAX_CHARACTERS = 1 << 20
# The padded size of one run of the network. A CPU gains nothing from more.
RUN_TOKENS = {"cpu": 2048, "cuda": 16384}
# How many tokens of padding cost about as much as one more run.
RUN_PADDING = {"cpu": 64, "cuda": 4096}

log = logging.getLogger(__name__)


@dataclass
class Tokens:
    """One row. The encoding, which has the offsets, is None for a tokenizer that is written in Python."""

    ids: list[int]
    type_ids: list[int]
    encoding: Any = None


class Tokenizer:
    """The folder's tokenizer, which cuts texts as transformers does."""

    def __init__(self, saved: Saved, max_length: int) -> None:
        self.own, self._max_length = saved.read("AutoTokenizer"), max_length
        self._lower: bool = saved.settings["lower_case"]
        self._backend: Any = getattr(self.own, "backend_tokenizer", None)
        if self._backend is None:
            return
        from tokenizers import normalizers, processors

        self._backend.no_truncation()
        self._backend.no_padding()
        if self._lower:
            # Special tokens in a text keep their case this way.
            steps = [normalizers.Lowercase(), self._backend.normalizer]
            self._backend.normalizer = normalizers.Sequence([step for step in steps if step is not None])
        if self._backend.post_processor is None:
            # Only a processor marks the second half of a pair that was encoded apart.
            self._backend.post_processor = processors.Sequence([])

    def encode(self, rows: Sequence[Sequence[str]], parameters: Parameters) -> list[Tokens]:
        """Each row is one text or a pair."""
        special = self.own.num_special_tokens_to_add(pair=len(rows[0]) == 2)
        limit = int(number(parameters, "max_length", special + len(rows[0]), self._max_length))
        truncate, encode = flag(parameters, "truncate"), self._in_python if self._backend is None else self._natively
        left = self.own.truncation_side == "left"
        encoded = []
        for row, texts in enumerate(rows):
            read = [text[-MAX_CHARACTERS:] if left else text[:MAX_CHARACTERS] for text in texts]
            tokens, uncut = encode(read, limit, special)
            unread = any(len(text) > MAX_CHARACTERS for text in texts)
            if not truncate and (uncut > limit or unread):
                size = f"over {MAX_CHARACTERS} characters" if unread else f"{uncut} tokens"
                raise ValueError(f"row {row} has {size}, and the model takes {limit}; shorten it, or leave truncate on")
            if not tokens.ids:
                raise ValueError(f"row {row} has no tokens, and this model needs at least one")
            encoded.append(tokens)
        return encoded

    def _in_python(self, texts: list[str], limit: int, _special: int) -> tuple[Tokens, int]:
        texts = [text.lower() for text in texts] if self._lower else texts
        row = [tuple(texts) if len(texts) == 2 else texts[0]]
        cut = self.own(row, truncation=True, max_length=limit, return_token_type_ids=True)
        ids = cut["input_ids"][0]
        uncut = len(ids) if len(ids) < limit else len(self.own(row, verbose=False)["input_ids"][0])
        return Tokens(ids, cut["token_type_ids"][0]), uncut

    def _natively(self, texts: list[str], limit: int, special: int) -> tuple[Tokens, int]:
        # Given a whole pair, the package keeps every combination of the pieces that it cuts
        # from the two halves, which takes gigabytes for two texts of 8,000 tokens.
        halves = [self._backend.encode(text, add_special_tokens=False) for text in texts]
        lengths = [len(half) for half in halves]
        for half, keep in zip(halves, _share(lengths, limit - special), strict=True):
            # Each cut forgets what the one before it removed.
            half.truncate(keep + 1, direction=self.own.truncation_side)
            half.truncate(keep, direction=self.own.truncation_side)
        encoding = self._backend.post_process(*halves)
        return Tokens(encoding.ids, encoding.type_ids, encoding), sum(lengths) + special

    def prompt_length(self, prompt: str, parameters: Parameters) -> int:
        """Counts the tokens that come before a text's own."""
        ids = self.encode([[prompt]], parameters)[0].ids
        return len(ids) - (ids[-1] in self.own.all_special_ids)


def _share(lengths: list[int], room: int) -> list[int]:
    """Says how much of each text stays. The longer of a pair is cut first, and gets the odd token."""
    if len(lengths) == 1:
        return [room]
    shorter = min(*lengths, room // 2)
    return [room - shorter, shorter] if lengths[0] > lengths[1] else [shorter, room - shorter]


class TextNetwork:
    """A tokenizer with its network."""

    def __init__(self, context: Any, auto_class: str) -> None:
        self.saved = Saved(context)
        self.tokenizer = Tokenizer(self.saved, context.parameters["max_length"])
        self._network = load_network(self.saved, auto_class)
        self._pad_id = self.tokenizer.own.pad_token_id or 0
        self._has_types = "token_type_ids" in self.tokenizer.own.model_input_names
        self._merges = self._ignores_neighbours(context.parameters)

    def run(self, rows: list[Tokens]) -> Iterator[tuple[int, Floats]]:
        """Yields each row's index with its output, in the order of their lengths, so that little is padded."""
        most_tokens, most_padding = RUN_TOKENS[self.saved.device], RUN_PADDING[self.saved.device]
        groups: list[list[int]] = []
        filled = 0
        for index in sorted(range(len(rows)), key=lambda index: len(rows[index].ids)):
            length = len(rows[index].ids)
            padded = length * (len(groups[-1]) + 1) if groups else 0
            if not groups or not self._merges or padded > most_tokens or padded - filled - length > most_padding:
                groups.append([])
                filled = 0
            groups[-1].append(index)
            filled += length
        for group in groups:
            yield from zip(group, self._run_padded([rows[index] for index in group]), strict=True)

    def _run_padded(self, rows: list[Tokens]) -> list[Floats]:
        """Pads on the right, whatever the tokenizer prefers, so that every token keeps its position."""
        shape = (len(rows), max(len(row.ids) for row in rows))
        ids, types, mask = np.full(shape, self._pad_id, np.int64), np.zeros(shape, np.int64), np.zeros(shape, np.int64)
        for index, row in enumerate(rows):
            length = len(row.ids)
            ids[index, :length], types[index, :length], mask[index, :length] = row.ids, row.type_ids, 1
        feed = {"input_ids": ids, "attention_mask": mask} | ({"token_type_ids": types} if self._has_types else {})
        outputs = self._network(feed)
        return [out[: len(row.ids)] if out.ndim == 2 else out for out, row in zip(outputs, rows, strict=True)]

    def _ignores_neighbours(self, parameters: Parameters) -> bool:
        """Some networks see padding, or scale by the whole batch as quantised ones do, or take only one row."""
        texts = [["Why?"], ["A longer text stands beside it, so that the short one is padded. " * 2]]
        rows = self.tokenizer.encode(texts, parameters | {"truncate": True})
        alone = self._run_padded(rows[:1])[0]
        try:
            same = np.allclose(self._run_padded(rows)[0], alone, rtol=0, atol=1e-4 * max(np.abs(alone).max(), 1))
        except Exception:
            same = False
        if not same:
            log.info("texts run one by one, since this network answers otherwise in a batch")
        return bool(same)
