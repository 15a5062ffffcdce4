"""A read of standard input ends one turn of a chat loop."""

from launched import launch

from shakeout.launch.output import KEPT_BYTES


def printed(report):
    return [each["printed"] for each in report.about("input")]


def test_every_way_of_reading_reports_what_was_printed_before_it(tmp_path):
    source = """
        import sys
        print("Hello")
        print(input("> "))
        print(sys.stdin.readline().strip(), end="")
        for line in sys.stdin:
            print(line.strip())
            break
        print(sys.stdin.readlines())
        sys.stdin.read()
        print("Bye")
    """
    fresh, forked = launch(tmp_path, source, stdin="é\nb\nc\nd\ne\n", forked=True)
    for report in (fresh, forked):
        assert printed(report) == ["Hello\n> ", "é\n", "b", "c\n", "['d\\n', 'e\\n']\n"]
        assert report.exit.printed_last == "Bye\n"
        assert report.exit.stdout == "".join(printed(report)) + "Bye\n"
        assert report.lines(report.about("input")[0]["frames"]) == ['print(input("> "))']
    assert fresh.exit.read_stdin


def test_with_no_read_all_output_is_the_last_turn(tmp_path):
    report = launch(tmp_path, "print('Done')")
    assert (printed(report), report.exit.printed_last) == ([], "Done\n")


def test_a_long_turn_keeps_its_end(tmp_path):
    source = f"print('a' * {5 * KEPT_BYTES}, 'end'); input(); input('again')"
    report = launch(tmp_path, source, stdin="1\n2\n")
    long, short = printed(report)
    assert (len(long), long[-6:], short) == (KEPT_BYTES, "a end\n", "again")
    assert (len(report.exit.stdout), report.exit.printed_last) == (KEPT_BYTES, "")
