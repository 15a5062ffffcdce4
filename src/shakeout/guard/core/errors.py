"""What the guards raise."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

from shakeout.guard.core.classifier import reason_of

if TYPE_CHECKING:
    from shakeout.guard.core.tracker import Failure

Flaw = Literal[
    "unfinished",
    "token-limit",
    "filtered",
    "empty",
    "bad-arguments",
    "repeated-call",
    "rejected",
    "refused",
    "unknown-tool",
    "wrong-arguments",
]


class GuardError(Exception):
    """The base of every error here."""

    def __reduce__(self) -> tuple[Any, ...]:
        # Exceptions are rebuilt from their message alone, which these constructors do not take.
        return Exception.__new__, (type(self), *self.args), vars(self) | {"args": self.args}


class BadReplyError(GuardError):
    """The provider raised no error, but its reply cannot be acted on."""

    def __init__(self, flaw: Flaw, message: str, *, code: str | None = None) -> None:
        super().__init__(message)
        self.flaw = flaw
        self.code = code  # the provider's, if it reported an error inside the reply


class WillRetryError(GuardError):
    """Ends a failed stream that will be asked for again. Observers get it; it is never raised.

    A checkpoint of it, whether pickled or taken with `checkpoint()`, keeps only the text and the
    attempt: the cause may hold a socket.
    """

    def __init__(
        self, text: str, attempt: int, cause: Exception | None = None, reason: object = None
    ) -> None:
        super().__init__(text)
        self.text = text
        self.attempt = attempt  # from 0
        self.cause = self.__cause__ = cause
        self.reason = reason

    def checkpoint(self) -> dict[str, Any]:
        return {"text": self.text, "attempt": self.attempt}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.text, self.attempt)


class RetryExhaustedError(GuardError):
    """Every attempt that the limits allow has failed."""

    def __init__(self, last_error: Exception, total_retries: int) -> None:
        tries = f"{total_retries + 1} times" if total_retries else "once, with no time left"
        super().__init__(f"the model failed {tries}; last error: {reason_of(last_error)}")
        self.last_error = self.__cause__ = last_error
        self.total_retries = total_retries


class RunFailedError(GuardError):
    """The run ended with tool failures that nothing resolved, or took too many turns."""

    def __init__(
        self, report: str, failures: "Sequence[Failure]" = (), output: object = None
    ) -> None:
        super().__init__(report)
        self.failures = list(failures)
        self.output = output  # what the model claimed


class RunCancelledError(GuardError):
    """`Run.cancel()` was called."""


class InDoubtError(GuardError):
    """An earlier call of a once-only tool may have taken effect, so it is not run again."""

    def __init__(self, tool: str, key: str, why: str) -> None:
        super().__init__(
            f"{tool} is in doubt: it may have taken effect already, so it was not run again "
            f"({why}; journal key {key})"
        )
        self.tool = tool
        self.key = key
