"""Each request and tool call names the user's own lines that made it."""

import os
import sys

from launched import launch

HANDED_OVER = """
    import asyncio, os, threading, anyio, httpx
    from concurrent.futures import ThreadPoolExecutor
    from urllib.request import urlopen

    URL = os.environ["URL"]
    pool = ThreadPoolExecutor(1)
    urlopen(URL + "/plain")
    pool.submit(urlopen, URL + "/pool").result()
    pool.submit(urlopen, URL + "/same-worker").result()
    (thread := threading.Thread(target=urlopen, args=[URL + "/thread"])).start(); thread.join()

    async def main():
        async with httpx.AsyncClient() as client:
            await client.get(URL + "/await")
            await asyncio.gather(client.get(URL + "/task"))
            await client.post(URL + "/long", content=b"x" * 20_000_000)
        await asyncio.to_thread(urlopen, URL + "/to-thread")
        await anyio.to_thread.run_sync(urlopen, URL + "/anyio")
        await anyio.to_thread.run_sync(urlopen, URL + "/same-anyio-worker")

    asyncio.run(main())
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    asyncio.run_coroutine_threadsafe(httpx.AsyncClient().get(URL + "/other-loop"), loop).result()
"""


def test_work_in_another_thread_or_task_names_the_line_that_handed_it_over(tmp_path):
    fresh, forked = launch(tmp_path, HANDED_OVER, forked=True)
    assert fresh.requests == forked.requests
    assert len(fresh.requests) == 11
    for path, frames in fresh.requests:
        first, *outer = fresh.lines(frames)
        assert f'"{path}"' in first
        assert outer == (["asyncio.run(main())"] if frames[0][2] == "main" else [])
        assert os.path.isabs(frames[0][0])
    libraries = {path: frames[0][3] for path, frames in fresh.requests}
    assert [libraries[each] for each in ("/await", "/task", "/other-loop")] == ["httpx"] * 3
    assert libraries["/plain"] == libraries["/pool"] == ""


def test_a_connection_tells_only_of_changes_and_at_most_twelve_frames(tmp_path):
    source = """
        import http.client, os

        def get(depth=0):
            if depth:
                return get(depth - 1)
            connection.request("POST", "/", b"a body, which is sent apart")
            connection.getresponse().read()

        for _ in range(2):
            connection = http.client.HTTPConnection(os.environ["URL"][7:])
            for depth in (0, 0, 30, 0):
                get(depth)
    """
    told = launch(tmp_path, source).about("sender")
    assert [len(each["frames"]) for each in told] == [2, 12, 2] * 2


def test_shakeout_itself_and_console_scripts_are_not_the_users_code(tmp_path):
    source = """
        import os
        from urllib.request import urlopen
        from shakeout.base.secrets import Redactor

        def test_it():
            Redactor(map(lambda _: urlopen(os.environ["URL"]).read().decode(), [1]))
    """
    script = os.path.join(os.path.dirname(sys.executable), "pytest")
    command = [sys.executable, script, "agent.py"]
    report = launch(tmp_path, source, command=command, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
    ((_, frames),) = report.requests
    assert [function for _, _, function, _ in frames] == ["<lambda>", "test_it"]


def test_a_tool_call_starts_at_the_def_line_below_any_decorators(tmp_path):
    source = """
        import os
        from urllib.request import urlopen

        @(
            lambda function: function
        )
        def refund():
            urlopen(os.environ["URL"])

        urlopen(os.environ["URL"] + "/model")
        refund()
    """
    report = launch(tmp_path, source, tools=["refund"])
    (begun,) = report.about("begin")
    assert report.lines(begun["frames"]) == ["def refund():", "refund()"]
    assert report.lines(report.requests[-1][1]) == ['urlopen(os.environ["URL"])', "refund()"]
