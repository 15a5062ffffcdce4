"""Calling a running gateway's control API, given its state folder."""

import http.client
import json
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

from shakeout.base.errors import InputError
from shakeout.base.files import read_text
from shakeout.heal.changes import Refused
from shakeout.heal.signing import Json
from shakeout.heal.state import CONTROL_TOKEN, CONTROL_URL, read_token


def call(folder: Path, route: str, body: Json | None = None) -> Json:
    """A GET, or a POST if there is a body. Raises Refused when a gate says no."""
    idle = InputError(
        "no gateway is running here with a healer; start `shakeout heal serve`, or see --state",
        folder,
    )
    if not (folder / CONTROL_URL).exists():
        raise idle
    address = urlsplit(read_text(folder / CONTROL_URL).strip()).netloc
    headers = {"Authorization": f"Bearer {read_token(folder / CONTROL_TOKEN)}"}
    try:
        with closing(http.client.HTTPConnection(address, timeout=600)) as connection:
            data = None if body is None else json.dumps(body)
            connection.request("GET" if body is None else "POST", route, data, headers)
            response = connection.getresponse()
            answer: Json = json.load(response)
    except (OSError, ValueError, http.client.HTTPException):
        raise idle from None
    if "refused" in answer:
        raise Refused(**answer["refused"])
    if response.status != 200:
        raise InputError(answer["error"])
    return answer
