"""The name under which the first release pickled these errors, so that its checkpoints load."""

from shakeout.guard.core.errors import BadReplyError as BadReplyError
from shakeout.guard.core.errors import GuardError as GuardError
from shakeout.guard.core.errors import InDoubtError as InDoubtError
from shakeout.guard.core.errors import RetryExhaustedError as RetryExhaustedError
from shakeout.guard.core.errors import RunCancelledError as RunCancelledError
from shakeout.guard.core.errors import RunFailedError as RunFailedError
from shakeout.guard.core.errors import WillRetryError as WillRetryError
