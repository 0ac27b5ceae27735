"""Spots spam by its words. Replace it with your own model."""

import re
from typing import Any, TypedDict


class Verdict(TypedDict):
    """Each field is an output."""

    spam: bool
    found: list[str]


class Model:
    def load(self, context: Any) -> None:
        """Runs once in each process. Read your weights here, from context.dir, which is this folder."""
        self.words = set(context.parameters["words"])

    # Each argument is an input, and a request that does not fit the hints never gets here.
    # Raise ValueError to refuse one yourself.
    def predict(self, text: str, threshold: int = 2) -> Verdict:
        """Calls a text spam if it has at least `threshold` suspect words."""
        found = [word for word in re.findall(r"\w+", text.lower()) if word in self.words]
        return {"spam": len(found) >= threshold, "found": found}
