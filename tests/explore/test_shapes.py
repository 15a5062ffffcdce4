"""Only the part of a value that varies is masked, and a date is an offset from the clock."""

import base64
import json
import random
import string
import uuid
from datetime import UTC, datetime, timedelta, timezone
from email.message import EmailMessage
from email.utils import format_datetime
from urllib.parse import urlencode

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shakeout.explore.judge.dates import is_about_now
from shakeout.explore.judge.encodings import readable
from shakeout.explore.judge.shapes import Setting, Shape
from shakeout.explore.log.log import Calendar

NOON = datetime(2027, 3, 10, 12, 0, tzinfo=UTC)
SHIFT = timedelta(days=1, hours=1, minutes=1, seconds=1.5)  # of the second clean run
ANY_TIME = Setting(Calendar(NOON.timestamp()))


def drawn(alphabet, length):
    return lambda luck: "".join(luck.choices(alphabet, k=length))


def in_base64(text):
    return base64.b64encode(text.encode()).decode()


def in_mime(text, luck, encoding):
    mail = EmailMessage()
    mail["Subject"] = "Rückerstattung"
    mail.set_content(f"Grüße aus Köln, und danke für Ihre Geduld mit uns. {text}", cte=encoding)
    mail.add_attachment(b"\xff\xfe" * 60, maintype="application", subtype="pdf")
    mail.set_boundary(f"==============={luck.randrange(10**18, 10**19)}==")
    return mail.as_string()


IDS = {
    "uuid": lambda luck: str(uuid.UUID(int=luck.getrandbits(128), version=4)),
    "short hex": drawn("0123456789abcdef", 8),
    "hex": drawn("0123456789abcdef", 12),
    "digits": lambda luck: str(luck.randrange(10**9, 10**10)),
    "digits of any length": lambda luck: str(luck.getrandbits(40)),
    "letters": drawn(string.ascii_letters, 12),
    "prefixed": lambda luck: "re_" + drawn(string.ascii_letters + string.digits, 24)(luck),
    "url-safe": drawn(string.ascii_letters + string.digits + "-_", 21),
    "base64": lambda luck: base64.b64encode(luck.randbytes(16)).decode(),
    "base32": lambda luck: base64.b32encode(luck.randbytes(16)).decode(),
    "grouped": lambda luck: "-".join(drawn(string.ascii_uppercase, 4)(luck) for _ in range(3)),
    "cyrillic": drawn("вджзиклмнптфцчшщэюя0123456789", 10),
    "fraction": lambda luck: str(luck.random()),
}
CARRIERS = {
    "text": lambda id_, cents, _: f"Refund {id_} of ${cents / 100:.2f} is on its way.",
    "joined": lambda id_, cents, _: f"{id_}:cents:{cents}:{id_[::-1]}",
    "chinese": lambda id_, cents, _: f"编号{id_}退款{cents}元",
    "xml": lambda id_, cents, _: f'<r id="{id_}"><amt>{cents}</amt><ref>{id_}</ref></r>',
    "form": lambda id_, cents, _: urlencode({"ref": id_, "cents": cents, "again": id_}),
    "json": lambda id_, cents, _: json.dumps([id_, cents, {"ref": id_}], ensure_ascii=False),
    "base64": lambda id_, cents, _: in_base64(f"{id_} pays {cents} cents"),
    "mime": lambda id_, cents, luck: in_mime(f"{id_}: {cents} Cent", luck, "base64"),
    "quoted": lambda id_, cents, luck: in_mime(f"{id_}: {cents} Cent", luck, "quoted-printable"),
    "mime in base64": lambda id_, cents, luck: in_base64(
        in_mime(f"{id_}, {cents}", luck, "base64")
    ),
}


def shape_of(first, second):
    return Shape.learn(first, ANY_TIME, second, ANY_TIME)


@pytest.mark.parametrize("kind", IDS)
def test_a_random_id_is_never_a_difference_but_none_is(kind):
    luck = random.Random(kind)
    for _ in range(500):
        first, second, third = (IDS[kind](luck) for _ in range(3))
        shape = shape_of(first, second)
        assert shape.fits(third, ANY_TIME), (first, second, third)
        assert not any(shape.fits(each, ANY_TIME) for each in ("", "None", None)), (first, second)


@pytest.mark.parametrize("carrier", CARRIERS)
def test_beside_a_random_id_only_a_changed_amount_is_a_difference(carrier):
    luck = random.Random(carrier)
    for make_id in [*IDS.values()] * (3 if carrier in ("mime", "quoted", "mime in base64") else 30):
        amounts = (4999, 4999, 4999, luck.choice([0, 499, 4990, 14999, 49990, -4999]))
        first, second, same, changed = (CARRIERS[carrier](make_id(luck), n, luck) for n in amounts)
        shape = shape_of(first, second)
        assert shape.fits(same, ANY_TIME), (first, second, same)
        assert not shape.fits(changed, ANY_TIME), (first, second, changed)


@pytest.mark.parametrize(
    ("template", "added"),
    [
        ("cents=4999&ref={}", "&force=1"),
        ("<r><ref>{}</ref></r>", "</ref><ref>9"),
        ('{{"ref":"{}"}}', '","force":"1'),
        ("1042,4999,{}", ",again"),
        ("Your reference is {}", " and so on"),
    ],
)
def test_what_is_added_after_an_id_is_no_part_of_it(template, added):
    shape = shape_of(template.format("a81f02c7"), template.format("77be0d13"))
    assert shape.fits(template.format("0c0ffee0"), ANY_TIME)
    assert not shape.fits(template.format("0c0ffee0" + added), ANY_TIME)


FORMATS = {
    "iso": datetime.isoformat,
    "naive": lambda at: at.replace(tzinfo=None).isoformat(" ", "seconds"),
    "day": lambda at: f"{at:%Y-%m-%d}",
    "end of day": lambda at: f"{at:%Y-%m-%d}T23:59:59Z",
    "midnight": lambda at: str(int(at.replace(hour=0, minute=0, second=0).timestamp())),
    "german": lambda at: f"{at:%d.%m.%Y}",
    "american": lambda at: f"{at.month}/{at.day}/{at.year}",
    "in words": lambda at: f"{at:%B} {at.day}, {at.year}",
    "chinese": lambda at: f"于{at.year}年{at.month}月{at.day}日",
    "compact": lambda at: f"{at:%Y%m%d}",
    "calendar": lambda at: f"{at:%Y%m%dT%H%M%S}",
    "mail": format_datetime,
    "day and time": lambda at: f"{at:%d %b %Y}, at {at:%H:%M}",
    "seconds": lambda at: str(int(at.timestamp())),
    "milliseconds": lambda at: str(int(at.timestamp() * 1000)),
}
MOMENTS = [
    NOON,
    datetime(2027, 1, 31, 23, 59, 58, tzinfo=UTC),
    datetime(2027, 2, 27, 22, 58, 50, tzinfo=UTC),
    datetime(2027, 12, 31, 14, 59, 59, tzinfo=UTC),
    datetime(2028, 2, 29, 0, 0, 1, tzinfo=UTC),
    datetime(2027, 5, 5, 6, 30, tzinfo=UTC),
]


@pytest.mark.parametrize("form", FORMATS)
def test_a_date_is_an_offset_from_the_clock_at_any_hour_in_any_zone(form):
    def written(began, hours, days, shift=timedelta(), waited=0):
        at = began + shift + timedelta(days, waited)
        calendar = Calendar(began.timestamp(), shift.total_seconds(), hours * 3600)
        text = FORMATS[form](at.astimezone(timezone(timedelta(hours=hours))))
        return f"Due {text}.", Setting(calendar, waited + 0.1)

    for began in MOMENTS:
        for hours, days in [(0, 0), (0, 30), (9, 0), (-8, 14), (5.5, 30)]:
            clean = written(began, hours, days), written(began, hours, days, SHIFT)
            shape = Shape.learn(*clean[0], *clean[1])
            for minutes, waited in [(0, 0), (1, 5), (70, 600)]:
                later = began + timedelta(minutes=minutes)
                same = written(later, hours, days, waited=waited)
                assert shape.fits(*same), (clean, same)
                changed = written(later, hours, days + 7, waited=waited)
                assert not shape.fits(*changed), (clean, changed)


def test_a_fixed_date_must_stay_as_it_is():
    later = Setting(Calendar(NOON.timestamp(), SHIFT.total_seconds()))
    shape = Shape.learn("born 1990-04-01", ANY_TIME, "born 1990-04-01", later)
    assert shape.fits("born 1990-04-01", ANY_TIME)
    assert not shape.fits("born 1990-04-02", ANY_TIME)


@pytest.mark.parametrize(
    ("text", "inside"),
    [
        (in_base64("pay 4999 cents"), "pay 4999 cents"),
        (base64.urlsafe_b64encode("4999 ¿¿¿ ???>>>".encode()).decode().rstrip("="), "4999 ¿¿¿"),
        (f"Subject: =?utf-8?b?{in_base64('49,99 €')}?=", "Subject: 49,99 €"),
        ("Content-Transfer-Encoding: quoted-printable\n\n49=\n99 =E2=82=AC", "4999 €"),
        ("an_ordinary_long_name", "an_ordinary_long_name"),
    ],
)
def test_encoded_text_is_read(text, inside):
    assert inside in readable(text)


PIECES = [
    *("2027-02-30", "0001-01-01T00:00+23:59", "9999-12-31T23:59:59-23:59", "99:99", "24:00", "\0"),
    *(
        "1800000000",
        "٢٢٢٨-٣-٩",
        "1٨٢٢٢٢٢٢٢٢",
        "31 Foo 2027",
        "=?utf-8?b?",
        "?=",
        "\ud800",
        "1.5e999",
    ),
    *(
        "Content-Transfer-Encoding: quoted-printable",
        "QUJD" * 5,
        " ",
        "\n",
        "-",
        ".",
        "a",
        "退",
        "=",
    ),
]
VALUES = (
    st.lists(st.sampled_from(PIECES), max_size=6).map("".join)
    | st.text(max_size=20)
    | st.integers()
    | st.floats(allow_nan=False)
    | st.sampled_from([None, True, 10**400])
)


@given(VALUES, VALUES, VALUES)
def test_no_value_raises_and_the_example_always_fits(first, second, third):
    shape = shape_of(first, second)
    assert shape.fits(first, ANY_TIME)
    assert {shape.fits(third, ANY_TIME), is_about_now(third, ANY_TIME.calendar)} <= {True, False}


@pytest.mark.parametrize(
    "piece", ["a", "a ", "1", "1.", "=?a?b?", "A" * 70 + "\n", "a-", "12:30 ", "\0 "], ids=repr
)
def test_a_long_repetitive_value_is_compared_in_one_pass(piece):
    """Work that grew with the square of the length would not end."""
    middle = piece * (40_000 // len(piece))
    shape = shape_of(f"a81f {middle} 4999 c7", f"77be {middle} 4999 d1")
    assert shape.fits(f"0c0f {middle} 4999 e0", ANY_TIME)
    assert not shape.fits(f"0c0f {middle} 0 e0", ANY_TIME)


def test_an_amount_is_found_among_hundreds_of_rows_with_ids():
    luck = random.Random(0)

    def table(cents):
        return "\n".join(f"{IDS['url-safe'](luck)},paid,{each}" for each in [5] * 600 + [cents, 5])

    shape = shape_of(table(4999), table(4999))
    assert shape.fits(table(4999), ANY_TIME)
    assert not shape.fits(table(0), ANY_TIME)


@pytest.mark.parametrize("took", ["0.0{}s", "1.{} seconds", "1{}ms", "2.{} ms"])
def test_a_time_taken_varies_in_output_though_both_clean_runs_took_the_same(took):
    clean, slower = (f"1 passed in {took.format(digit)}" for digit in (3, 4))
    output = Shape.learn(clean, ANY_TIME, clean, ANY_TIME, is_output=True)
    assert output.fits(slower, ANY_TIME)
    assert not output.fits(slower.replace("1 passed", "2 passed"), ANY_TIME)
    assert not Shape.learn(clean, ANY_TIME, clean, ANY_TIME).fits(slower, ANY_TIME)
