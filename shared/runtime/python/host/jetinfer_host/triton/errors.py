"""Triton's errors, and the mesh's codes for them."""


def as_text(value: object, what: str) -> str:
    """Triton takes bytes wherever it takes text, and models pass it names straight from a tensor."""
    if not isinstance(value, str | bytes):
        raise TypeError(f"{what} must be text, not {type(value).__name__}")
    return value if isinstance(value, str) else value.decode(errors="replace")


class TritonModelException(Exception):
    """Fails the load, or every request of a call of execute."""


class TritonError:
    """Fails one request."""

    UNKNOWN, INTERNAL, NOT_FOUND, INVALID_ARG, UNAVAILABLE, UNSUPPORTED, ALREADY_EXISTS, CANCELLED = range(8)

    def __init__(self, message: str, code: int = INTERNAL) -> None:
        if code not in CODES:
            raise TypeError(f"code must be one such as TritonError.INVALID_ARG, not {code!r}")
        self._message, self._code = as_text(message, "the message"), code

    def message(self) -> str:
        return self._message

    def code(self) -> int:
        return self._code

    def __repr__(self) -> str:
        return f"TritonError({self._message!r})"


# Each has the HTTP and gRPC status that Triton gives.
CODES = {
    TritonError.UNKNOWN: "model_unknown_error",
    TritonError.INTERNAL: "model_failed",
    TritonError.NOT_FOUND: "item_not_found",
    TritonError.INVALID_ARG: "invalid_input",
    TritonError.UNAVAILABLE: "unavailable",
    TritonError.UNSUPPORTED: "model_unsupported",
    TritonError.ALREADY_EXISTS: "already_exists",
    TritonError.CANCELLED: "model_cancelled",
}
_FROM_CODES = {
    **{code: number for number, code in CODES.items()},
    "not_found": TritonError.NOT_FOUND,
    "unsupported": TritonError.UNSUPPORTED,
    "too_large": TritonError.INVALID_ARG,
    "sequence_lost": TritonError.INVALID_ARG,
    "queue_full": TritonError.UNAVAILABLE,
    "deadline_exceeded": TritonError.UNAVAILABLE,
    "cancelled": TritonError.CANCELLED,
}


def from_code(code: str, message: str) -> TritonError:
    """Gives a callee's failure to the model that called it."""
    return TritonError(message, _FROM_CODES.get(code, TritonError.INTERNAL))


def unsupported(what: str, instead: str) -> TritonModelException:
    return TritonModelException(f"jetinfer does not support {what}; {instead}")
