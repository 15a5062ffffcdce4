import pytest

from shakeout.base.documents import Document
from shakeout.base.errors import InputError
from shakeout.explore.scenario.reading import scenario_in
from shakeout.explore.standin.samples import as_declared


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "s.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return scenario_in(Document(path)).settings

    return load


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_it_loads_as_people_save_it(load, encoding, newline):
    text = "command: python café.py\nstdin: |\n  un\n  deux\n".replace("\n", newline)
    settings = load(text.encode(encoding))
    assert (settings.command, settings.stdin) == (["python", "café.py"], "un\ndeux\n")


@pytest.mark.parametrize(
    "text",
    [
        "no",
        "On",
        "True",
        "1042",
        "010",
        "1.10",
        "1e3",
        "0x1F",
        "1_000",
        "12:30",
        "2026-01-02",
        ".inf",
    ],
)
def test_yaml_changes_no_value_where_text_is_meant(load, text):
    settings = load(f"command: [x, {text}]\nenv:\n  A: {text}\nscript:\n  - say: {text}")
    assert settings.command[1] == settings.env["A"] == settings.script[0].say == text


def test_free_json_keeps_json_types_and_nothing_else(load):
    args = (
        load(
            "command: x\nscript: [{call: t, args: {a: no, b: 010, c: 1.10, d: 7, e: false, 5: ~}}]"
        )
        .script[0]
        .args
    )
    assert args == {"a": "no", "b": "010", "c": 1.1, "d": 7, "e": False, "5": None}
    assert as_declared(args["c"], {"type": "string"}) == "1.10"


def test_anchors_merges_and_empty_sections_work(load):
    settings = load(
        "command: x\nallow:\nscript:\n- &a {call: t, args: {n: 1}}\n- {<<: *a, call: u}"
    )
    assert [(step.call, step.args) for step in settings.script] == [
        ("t", {"n": 1}),
        ("u", {"n": 1}),
    ]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("python 'a b.py' \"x;y\"", ["python", "a b.py", "x;y"]),
        ("A=1 run", ["sh", "-c", "A=1 run"]),
        ("a | b", ["sh", "-c", "a | b"]),
    ],
)
def test_a_command_uses_a_shell_only_if_it_needs_one(load, line, words):
    assert load(f"command: >-\n  {line}").command == words


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("command: x\nscirpt: []", ":2: unknown key `scirpt`; did you mean `script`?"),
        (
            "command: x\nscript:\n  - call: a\n    arg: {}",
            ":4: script[0]: unknown key `arg`; did you mean `args`?",
        ),
        ("command: x\nscript:\n  - call: a\n    say: b", ":4: script[0]: give exactly one of"),
        ("env: {}", ":1: `command` is required"),
        ("command: x\ncommand: y", ":2: duplicate key `command` (first on line 1)"),
        ("command: x\nenv:\n\tA: b", ":3: invalid YAML"),
        ("command: x\nenv: [a]", ":2: env: expected a mapping of keys to values, not a list"),
        (
            "command: x\nservices:\n  S:\n    routes:\n      GTE /a: 1",
            ":5: services.S.routes.GTE /a: unknown method `GTE`; did you mean `GET`?",
        ),
        (
            "command: x\nservices:\n  S: {routes: {}, start: y}",
            ":3: services.S: give exactly one of `routes`, `start`, `url`",
        ),
        ("command: x\nallow: [6379]", ":2: allow[0]: `6379` must be HOST:PORT"),
        ("command: x\nsuccess: {output: '('}", ":2: success.output: invalid regular expression"),
        ("command: x\nfolder: nowhere", ":2: folder: there is no folder"),
        ('command: "it\'s"', ":1: command: cannot split this command line"),
        ("command: !!python/name:os.system x", ":1: the YAML tag"),
        ("command: x\n---\ncommand: y", ":3: a second document"),
        ("# nothing", ": the file is empty"),
        ("command: x\n\x01", ":2: invalid YAML"),
        ("command: python\xa0agent.py", "no-break space"),
        ("command:\xa0x\nenv: {}", "no-break space"),
        ("```yaml\ncommand: x\n```", "which are Markdown"),
        (b"command: x\nstdin: caf\xe9", ":2: this is not UTF-8"),
        ("a: &a [*a]", ":1: `*a` refers to no earlier anchor"),
        pytest.param("[" * 99, ":1: nested deeper than the limit", id="deep"),
        pytest.param(BOMB, "counting aliases", id="aliases"),
        pytest.param("#" * 3_000_000, "over the limit of 2 MiB", id="large"),
    ],
)
def test_bad_input_names_the_file_the_line_and_the_cause(load, text, message):
    with pytest.raises(InputError, match=r"s\.yaml") as error:
        load(text)
    assert message in str(error.value)
