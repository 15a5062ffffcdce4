"""What to say when there is no patch."""

from shakeout.base.wording import count
from shakeout.flaky.investigate.result import Investigation

_OWN = "verify a fix of your own with --patch FILE"


def why_no_patch(result: Investigation) -> tuple[str, str]:
    """The reason, and the next step."""
    cause = result.cause
    if result.attempts:
        return f"no patch held in {count(len(result.attempts), 'attempt')}", _OWN
    if cause is None or cause.cause == "unknown":
        return "no cause was proved, so no patch was written", _OWN
    if cause.cause == "randomness" and not cause.seeded:
        seed = cause.conditions.random_seed
        return (
            f"it fails for honest random values, such as those of seed {seed}. "
            "A seed in the test would hide the bug, so none was added",
            f"mend the code or the assertion for those values, and {_OWN}",
        )
    if cause.cause == "clock":
        return (
            "it fails at a real time or in a real zone. "
            "A frozen clock would hide the bug, so none was added",
            f"decide what should happen then, and {_OWN}",
        )
    return "none of Shakeout's own repairs cures it", _OWN
