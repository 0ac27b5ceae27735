"""Cross-encoders, and the classifiers of texts and of tokens."""

from typing import Any, TypedDict

import numpy as np

from .base import ACTIVATIONS, Floats, Parameters, best_label, flag, softmax
from .embeddings import choose_prompt
from .tokens import TextNetwork, Tokens


class Score(TypedDict):
    score: float
    input_token_count: int


class Label(TypedDict):
    label: str
    score: float
    input_token_count: int


class Entity(TypedDict):
    entity_group: str
    word: str
    score: float
    start: int
    end: int


class Entities(TypedDict):
    entities: list[Entity]
    input_token_count: int


class CrossEncoder:
    def load(self, context: Any) -> None:
        self._network = TextNetwork(context, "AutoModelForSequenceClassification")
        self._settings = self._network.saved.settings
        choose_prompt(self._settings, context.parameters)

    def predict_batch(self, query: list[str], document: list[str], parameters: Parameters) -> list[Score]:
        prompt = choose_prompt(self._settings, parameters)
        activate = ACTIVATIONS["Identity" if flag(parameters, "raw_scores") else self._settings["activation"]]
        pairs = [[prompt + first, second] for first, second in zip(query, document, strict=True)]
        rows = self._network.tokenizer.encode(pairs, parameters)
        logits = dict(self._network.run(rows))
        return [
            Score(score=float(activate(logits[i])[0]), input_token_count=len(row.ids)) for i, row in enumerate(rows)
        ]


class TextClassifier:
    def load(self, context: Any) -> None:
        self._network = TextNetwork(context, "AutoModelForSequenceClassification")

    def predict_batch(self, text: list[str], parameters: Parameters) -> list[Label]:
        rows = self._network.tokenizer.encode([[each] for each in text], parameters)
        best = {index: best_label(self._network.saved, logits) for index, logits in self._network.run(rows)}
        return [Label(label=best[i][0], score=best[i][1], input_token_count=len(row.ids)) for i, row in enumerate(rows)]


class TokenClassifier:
    """Groups tokens as transformers' pipeline does with aggregation_strategy="simple"."""

    def load(self, context: Any) -> None:
        self._network = TextNetwork(context, "AutoModelForTokenClassification")
        self._tokenizer = self._network.tokenizer.own
        if not hasattr(self._tokenizer, "backend_tokenizer"):
            raise RuntimeError(
                f"{type(self._tokenizer).__name__} cannot say where a token is in its text; "
                "serve this model with a class of your own in model.py"
            )

    def predict_batch(self, text: list[str], parameters: Parameters) -> list[Entities]:
        rows = self._network.tokenizer.encode([[each] for each in text], parameters)
        found = {i: self._entities(text[i], rows[i], logits) for i, logits in self._network.run(rows)}
        return [Entities(entities=found[i], input_token_count=len(row.ids)) for i, row in enumerate(rows)]

    def _entities(self, text: str, row: Tokens, logits: Floats) -> list[Entity]:
        labels, scores = self._network.saved.labels, softmax(logits).max(axis=-1)
        offsets, words = row.encoding.offsets, row.encoding.tokens
        groups: list[tuple[str, list[int]]] = []
        for index, (best, special) in enumerate(zip(logits.argmax(-1), row.encoding.special_tokens_mask, strict=True)):
            if special:
                continue
            label = labels[best]
            tag = label[2:] if label.startswith(("B-", "I-")) else label
            if not groups or label.startswith("B-") or tag != groups[-1][0]:
                groups.append((tag, []))
            groups[-1][1].append(index)
            if row.ids[index] == self._tokenizer.unk_token_id:
                words[index] = text[slice(*offsets[index])]
        return [
            Entity(
                entity_group=labels[logits[members[0]].argmax()].split("-", 1)[-1],
                word=self._tokenizer.convert_tokens_to_string([words[index] for index in members]),
                score=float(np.mean(scores[members])),
                start=offsets[members[0]][0],
                end=offsets[members[-1]][1],
            )
            for tag, members in groups
            if tag != "O"
        ]
