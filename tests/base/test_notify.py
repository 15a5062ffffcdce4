"""One delivery of a notice, to a real command and a real server."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from support import listener

from shakeout.base.notify import Notice, Notify, NotifyError, deliver

NOTICE = Notice("café/decision-1", "decision", "Pay $(touch pwned)\0 now?", {"options": ["yes"]})


@pytest.fixture
def hook():
    """A server whose status is the end of the path. Yields its URL and what it has heard."""
    heard = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            heard.append((self.headers["idempotency-key"], json.loads(body)))
            self.send_response(int(self.path[-3:]))
            self.send_header("location", "/200")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", heard
        server.shutdown()


def test_a_command_gets_the_notice_as_data(tmp_path):
    deliver(Notify(command='cat > heard; echo "$SHAKEOUT_NOTICE" > text'), NOTICE, tmp_path)
    assert json.loads((tmp_path / "heard").read_text()) == {
        "id": NOTICE.id,
        "kind": "decision",
        "text": NOTICE.text,
        "options": ["yes"],
    }
    assert (tmp_path / "text").read_text() == "Pay $(touch pwned)  now?\n"
    assert not (tmp_path / "pwned").exists()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"command": "echo no mail; exit 3"}, "exited with 3: no mail"),
        ({"command": "sleep 30", "timeoutMs": 50}, "did not end within 0.05 s"),
        ({"webhook": "$NO_SUCH_HOOK"}, r"needs \$NO_SUCH_HOOK"),
    ],
)
def test_a_failed_delivery_says_why(settings, cause):
    with pytest.raises(NotifyError, match=cause):
        deliver(Notify.model_validate(settings), NOTICE)


def test_only_a_2xx_from_the_webhook_itself_is_a_delivery(hook, monkeypatch):
    url, heard = hook
    for status in (302, 500):
        with pytest.raises(NotifyError, match=f"answered {status}") as raised:
            deliver(Notify(webhook=f"{url}/private/{status}"), NOTICE)
        assert "private" not in str(raised.value)
    monkeypatch.setenv("HOOK", f"{url}/204")
    with listener() as (proxy, arrivals):  # which could not reach this machine's loopback
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy}")
        monkeypatch.setenv("no_proxy", "")
        deliver(Notify(webhook="$HOOK"), NOTICE)
    assert arrivals == []
    assert [(key, body["id"]) for key, body in heard] == [("caf%C3%A9/decision-1", NOTICE.id)] * 3


@pytest.mark.parametrize(
    "settings", [{}, {"command": "x", "webhook": "$A"}, {"command": " "}, {"webhook": "ftp://x"}]
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(ValueError, match=r"give either|expected a"):
        Notify.model_validate(settings)
