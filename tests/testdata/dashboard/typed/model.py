from pathlib import Path
from typing import Literal, TypedDict


class Seen(TypedDict):
    text: str
    given: str
    records: list[dict[str, int | str]]
    copy: Path | None


class Model:
    def predict(
        self,
        text: str,
        count: int = 3,
        loud: bool = False,
        mode: Literal["a", "null"] = "a",
        note: str | None = "unset",
        tags: list[str] | None = None,
        picture: Path | None = None,
    ) -> Seen:
        """Repeats <b>what</b> it is given.

        Args:
            count: How <i>many</i>.
        """
        given = repr([count, loud, mode, note, tags])
        return {
            "text": text,
            "given": given,
            "records": [{"tag": tag, "n": count} for tag in tags or []],
            "copy": picture,
        }
