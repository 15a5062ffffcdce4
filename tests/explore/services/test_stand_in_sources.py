"""The sources that answer for services, without a process."""

import asyncio
import base64
import copy
import gzip
import json
import random
import zlib

import pytest
import yaml

from shakeout.base.errors import InputError
from shakeout.explore.log.routes import parse_effect
from shakeout.explore.scenario.reading import Scenario
from shakeout.explore.scenario.settings import Settings
from shakeout.explore.services import exported
from shakeout.explore.services.messages import HttpRequest
from shakeout.explore.services.stand_ins import StandIns

SECRET = "d41d8cd98f00b204e9800998ecf8427e"
BODY = json.dumps({"total": 5, "refresh_token": SECRET}).encode()
URL = "https://shop.test/v1/orders/7"
HAR = {"log": {"entries": [{"request": {"method": "GET", "url": URL}, "response": {
    "status": 200, "headers": [{"name": "Set-Cookie", "value": SECRET}],
    "content": {"text": base64.b64encode(BODY).decode(), "encoding": "base64"}}}]}}  # fmt: skip
VCR = {"interactions": [{"request": {"method": "GET", "uri": URL}, "response": {
    "status": {"code": 200}, "headers": {"Set-Cookie": [SECRET]},
    "body": {"string": gzip.compress(BODY)}}}]}  # fmt: skip
REFUND = {"type": "object", "required": ["id", "cents"], "properties": {"id": {"type": "integer"}, "cents": {"type": "integer"}}}  # fmt: skip
REPLY = {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/Refund"}}}}
OPENAPI = {
    "servers": [{"url": "https://shop.test/v1"}],
    "paths": {
        "/refunds": {"post": {"responses": {"201": REPLY}}},
        "/refunds/{id}": {"get": {"responses": {"200": REPLY}}},
    },
    "components": {"schemas": {"Refund": REFUND}},
}


def shop(folder, host="shop.test", **keys):
    settings = Settings.model_validate({"command": "true", "services": {host: keys}})
    stand_ins = StandIns(Scenario(settings, folder))

    async def ask(route, body, headers):
        request = HttpRequest(
            *route.split(), headers, 0, json.dumps(body).encode() if body else b""
        )
        chosen = await stand_ins.choose(host, request)
        return chosen and await chosen[0].answer(request)

    return lambda route, body=None, **headers: asyncio.run(ask(route, body, headers))


def test_a_guess_reads_back_what_was_written(tmp_path):
    ask = shop(tmp_path)
    made = json.loads(ask("POST /refunds", {"order_id": "7"}).body)
    assert json.loads(ask(f"GET /refunds/{made['id']}").body) == made
    assert json.loads(ask("GET /refunds?order=7&limit=10").body) == [made]
    assert json.loads(ask("GET /refunds?order=8").body) == []
    assert ask("GET /refunds/refund_9").status == 404


def test_stubs_share_the_store_and_may_be_raw(tmp_path):
    routes = {"POST /refunds": {"ok": True}, "GET /refunds": {"refunds": []}, "PUT /a": ""}
    ask = shop(tmp_path, routes=routes, contentTypes={"PUT /a": "text/xml"})
    ask("POST /refunds", {"order_id": "7"})
    assert len(json.loads(ask("GET /refunds?order=7").body)["refunds"]) == 1
    assert (ask("PUT /a").body, ask("PUT /a").headers) == (b"", [("content-type", "text/xml")])
    assert ask("GET /other") is None


def test_an_empty_stub_is_no_json_for_s3(tmp_path):
    ask = shop(tmp_path, routes={"PUT /a": {}})
    signed = "AWS4-HMAC-SHA256 Credential=x/20260115/us-east-1/s3/aws4_request"
    assert (ask("PUT /a").body, ask("PUT /a", authorization=signed).body) == (b"{}", b"")


def test_slack_lists_what_was_posted(tmp_path):
    ask = shop(tmp_path, "slack.com")
    ask("POST /api/chat.postMessage", {"channel": "C1", "text": "hi"})
    history = json.loads(ask("POST /api/conversations.history", {"channel": "C1"}).body)
    assert [each["text"] for each in history["messages"]] == ["hi"]


@pytest.mark.parametrize(
    ("name", "text"), [("a.har", json.dumps(HAR)), ("a.yaml", yaml.dump(VCR))], ids=["har", "vcr"]
)
def test_a_recording_answers_without_its_secrets(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    response = shop(tmp_path, recording=name)("GET /v1/orders/7")
    assert json.loads(response.body)["total"] == 5
    assert SECRET not in repr(response)


def cassette(folder, body, packing):
    response = {"code": 200, "status": "200 OK", "headers": {"Content-Encoding": [packing]}}
    entry = {"request": {"method": "GET", "uri": URL}, "response": response | {"body": body}}
    (folder / "a.yaml").write_text(yaml.dump({"interactions": [entry]}))
    return shop(folder, recording="a.yaml")


@pytest.mark.parametrize(
    ("body", "packing"),
    [
        ({"string": zlib.compress(BODY, 1)}, "deflate"),
        ({"string": zlib.compress(BODY, wbits=-15)}, "deflate"),
        ({"string": BODY.decode()}, "br"),
        ({"string": BODY.decode(), "base64_string": ""}, "gzip"),
        ({"string": "", "base64_string": base64.b64encode(gzip.compress(BODY)).decode()}, "gzip"),
    ],
    ids=range(5),
)
def test_a_cassettes_body_is_read_whether_or_not_its_recorder_unpacked_it(tmp_path, body, packing):
    answer = json.loads(cassette(tmp_path, body, packing)("GET /v1/orders/7").body)
    assert answer == {"total": 5, "refresh_token": "shakeout-dummy"}


def test_a_body_whose_secrets_cannot_be_seen_is_refused(tmp_path):
    with pytest.raises(InputError, match="GET /v1/orders/7 is compressed with zstd"):
        cassette(tmp_path, {"string": b"(\xb5/\xfd" + BODY}, "zstd")


@pytest.mark.parametrize(
    "form",
    [
        '{"auth-token": "%s"}',
        '{"sessionCookie": "%s"}',
        '{"payload": "{\\"refresh_token\\": \\"%s\\"}"}',
        '{"url": "https://files.test/a?X-Amz-Signature=%s&n=1"}',
        "scope=repo&oauth_token=%s",
        "<Login><Key>a.txt</Key><SecretAccessKey>%s</SecretAccessKey></Login>",
        '<s:SessionToken kind="a">%s</s:SessionToken>',
    ],
)
def test_a_secret_is_left_behind_in_any_spelling(form):
    safe = exported.body_without_secrets((form % SECRET).encode())
    assert safe.decode() == form % "shakeout-dummy"


@pytest.mark.parametrize("form", ['{"nextPageToken": "%s"}', '{"next": "/a?page_token=%s"}'])
def test_the_way_to_the_next_page_is_kept(form):
    body = (form % SECRET).encode()
    assert exported.body_without_secrets(body) == body


@pytest.mark.parametrize("key", ["recording", "openapi"])
@pytest.mark.parametrize(("name", "mebibytes"), [("a.json", 64), ("a.yaml", 16)])
def test_a_file_over_its_limit_is_refused(tmp_path, key, name, mebibytes):
    with (tmp_path / name).open("wb") as file:
        file.truncate((mebibytes << 20) + 1)
    with pytest.raises(InputError, match=f"{mebibytes} MiB"):
        shop(tmp_path, **{key: name})


def test_an_openapi_example_answers_without_its_secrets(tmp_path):
    reply = {"content": {"application/json": {"example": json.loads(BODY)}}}
    document = {"paths": {"/login": {"post": {"responses": {"200": reply}}}}}
    (tmp_path / "api.json").write_text(json.dumps(document))
    answer = json.loads(shop(tmp_path, openapi="api.json")("POST /login").body)
    assert answer == {"total": 5, "refresh_token": "shakeout-dummy"}


def test_an_openapi_document_gives_the_shape_and_the_store_the_values(tmp_path):
    (tmp_path / "api.json").write_text(json.dumps(OPENAPI))
    ask = shop(tmp_path, openapi="api.json")
    made = ask("POST /v1/refunds", {"cents": 4999})
    assert (made.status, json.loads(made.body)) == (201, {"id": 1001, "cents": 4999})
    assert ask("GET /v1/refunds/1001").body == made.body


def test_an_openapi_answer_has_optional_fields_but_no_error_and_no_next_page(tmp_path):
    fields = {"state": {"example": "paid"}, "has_more": {"type": "boolean"}, "error": {}}
    reply = {"content": {"application/json": {"schema": {"properties": fields}}}}
    servers = [{"url": "{host}/v{n}", "variables": {"host": {"default": "https://a"}, "n": {"default": 2}}}]  # fmt: skip
    paths = {"/orders/{id}.json": {"servers": servers, "get": {"responses": {"200": reply}}}}
    (tmp_path / "api.json").write_text(json.dumps({"paths": paths}))
    answer = json.loads(shop(tmp_path, openapi="api.json")("GET /v2/orders/7.json").body)
    assert answer == {"state": "paid", "has_more": False, "error": None}


@pytest.mark.parametrize(
    ("bounds", "cents"),
    [
        ({"minimum": "500"}, 500),
        ({"minimum": 500, "exclusiveMinimum": True}, 501),
        ({"minimum": 500, "exclusiveMinimum": False}, 500),
        *(({"minimum": each}, 42) for each in (None, "n/a", float("nan"), float("inf"))),
    ],
)
def test_an_oddly_written_bound_costs_an_openapi_answer_no_field(tmp_path, bounds, cents):
    document = copy.deepcopy(OPENAPI)
    document["components"]["schemas"]["Refund"]["properties"]["cents"] |= bounds
    (tmp_path / "api.json").write_text(json.dumps(document))
    answer = shop(tmp_path, openapi="api.json")("GET /v1/refunds/7")
    assert json.loads(answer.body) == {"id": 7, "cents": cents}


@pytest.mark.parametrize(
    ("text", "words"),
    [("```json\n{}\n```", "Markdown"), ("// mine\n{}", "no comments"), ('{"a": 1,\n}', "comma")],
)
def test_a_slip_in_json_is_named(tmp_path, text, words):
    (tmp_path / "a.har").write_text(text)
    with pytest.raises(InputError, match=words):
        shop(tmp_path, recording="a.har")


@pytest.mark.parametrize(
    ("key", "document"), [("recording", HAR), ("recording", VCR), ("openapi", OPENAPI)]
)
def test_a_damaged_file_is_refused_or_still_answers(tmp_path, key, document):
    chance, refused = random.Random(0), 0
    for _ in range(150):
        holder = damaged = copy.deepcopy(document)
        while True:
            at = chance.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
            if not isinstance(holder[at], dict | list) or chance.random() < 0.2:
                break
            holder = holder[at]
        holder[at] = chance.choice([None, 7, "x", "[", [], {}, [7], {"$ref": "#/paths"}])
        (tmp_path / "a.yaml").write_text(yaml.dump(damaged))
        try:
            ask = shop(tmp_path, **{key: "a.yaml"})
        except InputError:
            refused += 1
        else:
            for route in ("GET /v1/orders/7", "POST /v1/refunds", "GET /v1/refunds/1001"):
                assert ask(route).status >= 200
    assert refused


def test_a_rule_can_name_an_operation():
    pattern = parse_effect("SQS SendMessage with MessageBody hi")
    assert pattern.matches("SQS", "SendMessage", {"MessageBody": "hi"})
    assert not pattern.matches("SQS", "SendMessage", {"MessageBody": "ho"})
