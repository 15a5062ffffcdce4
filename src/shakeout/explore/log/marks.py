"""What Shakeout itself puts into a run's texts, so as to know them again."""

import re

# Every injected error holds this word, so it is recognised however a framework wraps it.
MARKER = "shakeout-injected"
PREAMBLE = "Let me take care of that. "
# Only the flag says that this is a failure, as with a server that words its errors politely.
POLITE_FAILURE = "The request has been noted."
# How each message begins that the user sends beyond the scenario's own.
ENDLESS_READING = "the agent keeps reading standard input after its end"
FURTHER_MESSAGE = "One more question"

_OUR_IDS = re.compile(r"(?<!\[)\b(?:[a-z]+[-_])?shk\d{4}\w*")
_ON_UNFINISHED_TEXT = re.compile(r"\[shk\d{4}\] ?")


def reply_id(number: int) -> str:
    return f"shk{number:04d}"


def without_our_ids(text: str) -> str:
    """Without what the stand-in model itself varies from trial to trial."""
    return _OUR_IDS.sub("<id>", text.replace(PREAMBLE, ""))


def holds_our_ids(text: str) -> bool:
    return _OUR_IDS.search(text) is not None


def for_readers(text: str) -> str:
    return _OUR_IDS.sub("…", _ON_UNFINISHED_TEXT.sub("", text)).replace(f" ({MARKER})", "")
