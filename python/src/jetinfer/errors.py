"""One class for each of the gateway's error codes."""


class Error(Exception):
    """A call has failed. Its code is stable, and its message is not."""

    # Empty if the answer did not come from jetinfer.
    code: str = ""
    # The HTTP status, if the error had one of its own.
    status: int | None = None
    # The seconds that the gateway asked to be left alone for.
    retry_after: float | None = None
    # The idempotency key of a submission. Its task may exist, so submit again with this key.
    key: str | None = None


class InvalidInput(Error, ValueError):
    """The inputs do not fit the signature, or the model refused them."""

    code = "invalid_input"


class Unauthenticated(Error):
    """The gateway needs a key, or does not know this one."""

    code = "unauthenticated"


class Forbidden(Error):
    """The key or the gateway does not allow this."""

    code = "forbidden"


class NotFound(Error):
    """There is no such model, version or task."""

    code = "not_found"


class Conflict(Error):
    """The task's state does not allow this, or its key was used for another request."""

    code = "conflict"


class NotFinished(Error, TimeoutError):
    """The wait for a task is over, and the task goes on."""

    code = "not_finished"


class Cancelled(Error):
    """The task was cancelled."""

    code = "cancelled"


class SequenceLost(Error):
    """The sequence is not open, so it has to be started again."""

    code = "sequence_lost"


class TooLarge(Error):
    """The request or its answer is past a limit."""

    code = "too_large"


class RateLimited(Error):
    """The key is over its rate."""

    code = "rate_limited"


class ModelFailed(Error):
    """The model raised an error, or returned what its signature does not allow."""

    code = "model_failed"


class ModelCrashed(Error):
    """The model's process died."""

    code = "model_crashed"


class ModelHung(Error):
    """The model ran past its own timeout."""

    code = "model_hung"


class Internal(Error):
    """A fault in jetinfer."""

    code = "internal"


class Unsupported(Error):
    """A feature that is not built, or predict for a model that only streams."""

    code = "unsupported"


class QueueFull(Error):
    """There is no room for the request."""

    code = "queue_full"


class Unavailable(Error):
    """The gateway, the broker or a replica is away, or the connection was lost."""

    code = "unavailable"


class DeadlineExceeded(Error, TimeoutError):
    """There was no answer by the deadline."""

    code = "deadline_exceeded"


class ItemNotFound(Error):
    """A Triton model answered NOT_FOUND."""

    code = "item_not_found"


class AlreadyExists(Error):
    """A Triton model answered ALREADY_EXISTS."""

    code = "already_exists"


class ModelUnsupported(Error):
    """A Triton model answered UNSUPPORTED."""

    code = "model_unsupported"


class ModelCancelled(Error):
    """A Triton model answered CANCELLED."""

    code = "model_cancelled"


class ModelUnknownError(Error):
    """A Triton model answered UNKNOWN."""

    code = "model_unknown_error"


_CLASSES = {kind.code: kind for kind in Error.__subclasses__()}


def from_code(code: str, message: str) -> Error:
    """Returns the error of that code's class, or a plain Error for a code that is newer than this package."""
    error = _CLASSES.get(code, Error)(message)
    error.code = code
    return error
