"""Scores a document by the share of the query's words that it has, or by their number."""


class Model:
    def predict(self, query: str, document: str, raw_scores: bool = False) -> float:
        shared = len(set(query.split()) & set(document.split()))
        return shared if raw_scores else shared / len(query.split())
