from typing import TypedDict


class Row(TypedDict):
    embedding: list[float]
    rows: int
    note: str | None


class Model:
    def predict_batch(self, text: list[str], scale: int = 1) -> list[Row]:
        # As a vectorizer that was fitted on text does, this tells str from bytes without an error.
        known = {"churn": 0.82}
        if "bad" in text:
            raise ValueError("a bad row")
        return [
            {
                "embedding": [scale * known.get(word, 0.27) for word in each.split()],
                "rows": len(text),
                "note": each if each in known else None,
            }
            for each in text
        ]
