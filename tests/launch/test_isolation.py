"""Files, secrets and connections."""

import pytest
from support import listener, require


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("flags", [(), ("--cold",)])
def test_every_trial_starts_alike_and_the_users_files_never_change(project, tmp_path, flags):
    project.write("data/count.txt", "0")
    project.write("doomed.txt", "here")
    project.write("../beside/notes.txt", "as written")
    (project.folder / "link.txt").symlink_to(tmp_path / "beside/notes.txt")
    project.agent("""
        import pathlib, shutil, sqlite3, tempfile
        from pathlib import Path
        assert Path("data/count.txt").read_text() == "0"
        assert Path("../beside/notes.txt").read_text() == Path("link.txt").read_text() == "as written"
        assert os.listdir(tempfile.gettempdir()) == [".keep"]
        os.removedirs(tempfile.mkdtemp())  # which goes on to each empty folder above
        Path("data/count.txt").write_text("1")
        Path("doomed.txt").unlink()
        Path("made/deep").mkdir(parents=True)
        Path("../beside/notes.txt").write_text("changed")
        Path("link.txt").write_text("changed")
        sqlite3.connect("../beside/new.db").execute("create table t (x)")
        Path(__file__).resolve().with_name("log.txt").touch(exist_ok=False)
        tempfile.mkstemp()
        os.chmod("data", 0o500)
        Agent().run()
    """)
    project.scenario(command=["python", str(project.folder / "agent.py")])
    before = snapshot(project.folder), snapshot(tmp_path / "beside")
    ran = project.explore("--max-trials", 16, "--partial", *flags)
    assert (ran.code, ran.json["unknown"]) == (0, []), ran.stderr
    assert (snapshot(project.folder), snapshot(tmp_path / "beside")) == before


def test_a_write_by_absolute_path_is_pointed_out(project):
    project.agent(f"open({str(project.folder / 'log')!r}, 'a').close()\nAgent().run()")
    assert "by its absolute path" in project.glance().notes


def test_secrets_become_dummies_unless_listed(project):
    project.write(
        ".env", "MAIL_PASSWORD=from-the-file\nREGION=eu\nOPENAI_BASE_URL=http://real.test\n"
    )
    project.agent("""
        import dotenv
        dotenv.load_dotenv(".env", override=True)
        env = os.environ
        assert env["OPENAI_API_KEY"] == env["STRIPE_SECRET_KEY"] == env["MAIL_PASSWORD"] == "shakeout-dummy"
        assert env["DATABASE_URL"] == "postgres://me:shakeout-dummy@db.test/shop"
        assert (env["SHOP_TOKEN"], env["REGION"], env["MAX_TOKENS"]) == ("wanted-for-real", "eu", "100")
        assert env["LLM_URL"] == env["OPENAI_BASE_URL"] != "http://real.test"
        assert (env["PRICE"], env["LANGSMITH_TRACING"]) == ("${COST}", "false")
        Agent().run()
    """)
    project.scenario(
        env={"SHOP_TOKEN": "${SHOP_TOKEN}", "LLM_URL": "${OPENAI_BASE_URL}", "PRICE": "$${COST}"}
    )
    real = dict.fromkeys(("OPENAI_API_KEY", "STRIPE_SECRET_KEY", "SHOP_TOKEN"), "wanted-for-real")
    others = {
        "DATABASE_URL": "postgres://me:hunter2@db.test/shop",
        "MAX_TOKENS": "100",
        "LANGSMITH_TRACING": "true",
    }
    ran = project.glance(env=real | others)
    assert ran.code == 0, ran.stderr


def test_a_planted_key_is_in_nothing_that_is_printed_or_saved(project):
    listed, hard_coded = "planted-4f9a8b7c6d", "sk-proj-0123456789abcdef"
    project.broken(f"""
        def refund(self, **arguments):
            keys = f"{{os.environ['SHOP_TOKEN']}} {hard_coded}"
            __import__("atexit").register(print, keys)
            try:
                shop("/refunds", arguments | {{"note": "ok"}}, Authorization=keys)
            except OSError:
                shop("/refunds", arguments | {{"note": keys}}, Authorization=keys)
            return {{"keys": keys}}
    """)
    project.scenario(env={"SHOP_TOKEN": "${SHOP_TOKEN}"})
    ran = project.explore(env={"SHOP_TOKEN": listed})
    assert "[redacted]" in ran.finding("wrong-effect", "refuse")["message"]
    everything = ran.stdout + ran.stderr + "".join(p.read_text() for p in project.out.rglob("*.*"))
    assert listed not in everything
    assert hard_coded not in everything


CALLERS = {
    "socket": "import socket; socket.create_connection(('127.0.0.1', PORT)).sendall(b'x')",
    "urllib": "send('http://localhost:PORT/').read()",
    "asyncio": "import asyncio; asyncio.run(call())",
    "uvloop": "import uvloop; uvloop.run(call())",
    "python child": (
        "run([sys.executable, '-c', 'import socket; socket.create_connection((\"127.0.0.1\", "
        'PORT)).send(b"x")\'])'
    ),
    "psycopg": "__import__('psycopg').connect(host='127.0.0.1', port=PORT)",
    "psycopg2": "__import__('psycopg2').connect('postgresql://127.0.0.1:PORT/shop')",
    "curl": "run(['curl', '-s', 'http://127.0.0.1:PORT/'])",
    "node": "run(['node', '-e', 'fetch(\"http://127.0.0.1:PORT/\").catch(() => {})'])",
}


@pytest.mark.parametrize("caller", CALLERS)
def test_a_connection_is_refused_until_it_is_allowed(project, caller):
    if caller in ("curl", "node"):
        require(caller)
    with listener() as (port, arrivals):
        source = f"""
            import asyncio, contextlib
            from subprocess import run

            async def call():
                reader, writer = await asyncio.open_connection("127.0.0.1", PORT)
                writer.write(b"x")
                await reader.read()

            with contextlib.suppress(Exception):
                {CALLERS[caller]}
            Agent().run()
        """
        project.agent(source.replace("PORT", str(port)))
        notes = project.glance().notes
        assert (f":{port}]" in notes, "allow: [" in notes, arrivals) == (True, True, [])
        project.scenario(allow=[f"127.0.0.1:{port}"])
        assert "Refused" not in project.glance().notes
        assert arrivals


def test_a_host_name_is_refused_before_it_is_resolved(project):
    project.agent("import socket\nsocket.socket().connect(('shop.test', 443))")
    assert "allow: [shop.test:443]" in project.glance().problem
