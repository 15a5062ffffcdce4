"""What is recorded of a request to a service."""

import pytest

from shakeout.explore.log.log import Calendar
from shakeout.explore.services.messages import HttpResponse
from shakeout.explore.stage.requests import Headers


def digest_after(reply, token, *, sent_before=False):
    headers, sent = Headers(Calendar(), str), {"authorization": f"Bearer {token}"}
    if sent_before:
        headers.digests(sent, None)
    headers.note_reply(HttpResponse(200, reply.encode()))
    return headers.digests(sent, None)


@pytest.mark.parametrize(("reply", "sent_before"), [('{"text": 1}', False), ('{"a": "x"}', True)])
def test_the_agents_own_token_is_not_taken_for_one_that_a_reply_gave(reply, sent_before):
    assert digest_after(reply, "x", sent_before=sent_before) == digest_after("", "x")


def test_tokens_that_replies_gave_are_alike_and_others_are_not():
    assert digest_after('{"token": "a1"}', "a1") == digest_after("token=b2&n=1", "b2")
    assert digest_after("", "a1") != digest_after("", "b2")
