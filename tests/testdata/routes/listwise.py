"""Scores all documents in one call, the shortest highest."""


class Model:
    def predict(self, query: str, documents: list[str]) -> list[float]:
        return [len(query) / len(document) for document in documents]
