import time
from datetime import UTC, date, datetime, timedelta
from datetime import time as day_time

import pytest
from openpyxl import Workbook

from vcdstream.reports import BroadcastCalendar, read_schedule
from vcdstream.util.clock import TimeError
from vcdstream.util.tables import TableError

BERLIN = BroadcastCalendar("Europe/Berlin", "06:00")


@pytest.fixture
def read_slots(tmp_path):
    def write_and_read_slots(*rows, header="date;time", **options):
        path = tmp_path / "schedule.csv"
        path.write_text("\n".join([f"reference;{header}", *(f"ad;{row}" for row in rows)]))
        bookings = read_schedule(path, BERLIN, **options)
        slots = [[datetime.fromtimestamp(edge, UTC) for edge in b.slot] for b in bookings]
        return [f"{a:%m-%d %H:%M:%S}" + (f" to {b:%d %H:%M}" if b > a else "") for a, b in slots]

    return write_and_read_slots


@pytest.mark.parametrize(
    "row",
    [
        *("2027-03-14;18:30", "14/03/2027;18:30:00", "3/14/27;6:30 PM", "14.3.2027;18.30"),
        *("14-Mar-27;18h30", "Sunday, March 14, 2027;6:30:00 p.m.", "Sun 14/03/2027;1830"),
        *("20270314;183000", "46460;0,770833333", "2027-03-14 00:00:00;18:30:00:12"),
        *("2027/3/14;18:30 CET", "2027-03-14;17:30Z", "2027-03-14;12:30:00-05:00"),
        *(";2027-03-14T18:30:00+01:00", "14 March 2027 18:30;", "46460.770833333;"),
        *(
            "14/03/2027;1899-12-30 18:30:00",
            "14/03/2027;2027-03-14 18:30",
            ";2027-03-14T12:30-05:00",
        ),
    ],
)
def test_equivalent_date_and_time_formats(read_slots, row):
    assert read_slots(row) == ["03-14 17:30:00"]


def test_date_order_is_inferred_or_given(read_slots):
    assert read_slots("01/03/2027;12:00", "13/03/2027;12:00")[0] == "03-01 11:00:00"
    assert read_slots("01/03/2027;12:00", date_order="mdy") == ["01-03 11:00:00"]


def test_times_after_midnight_and_time_ranges(read_slots):
    assert read_slots("2027-03-01;25:30") == ["03-02 00:30:00"]
    assert read_slots("2027-03-01;01:30", header="Broadcast Day;time") == ["03-02 00:30:00"]
    assert read_slots("2027-03-01;01:30", header="calendar date;time") == ["03-01 00:30:00"]
    assert read_slots("2027-03-01;06:00-09:00") == ["03-01 05:00:00 to 01 08:00"]
    assert read_slots("2027-03-01;23:00;2:00", header="date;from;to") == [
        "03-01 22:00:00 to 02 01:00"
    ]
    assert read_slots("2027-10-30;26:30 CET") == ["10-31 01:30:00"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["01/03/2027;12:00"], "line 2: '01/03/2027' may have its day or its month first"),
        (["13/03/2027;12:00", "03/13/2027;12:00"], "has its day first, but"),
        (["27-03-01;12:00"], "write the year in full"),
        (["14 March;12:00"], "invalid date '14 March'"),
        (["2027-02-30;12:00"], "invalid date"),
        (["2027-03-01;01:30"], "'calendar date' or 'broadcast date'"),
        (["2027-10-30;26:30"], "happens twice in Europe/Berlin"),
        (["2027-03-27;26:30"], "does not exist"),
        (["2027-03-01;12:00 EST"], "EST is not the time of Europe/Berlin"),
        (["2027-03-01;0.25"], "minutes or a fraction of a day"),
        (["2027-03-01;12:00", "2027-03-01;"], "line 3: the time is missing"),
        (["2027-03-01;prime"], "invalid time of day 'prime'"),
    ],
)
def test_invalid_or_ambiguous_time_raises_with_its_cause(read_slots, rows, message):
    with pytest.raises(TableError, match=message):
        read_slots(*rows)


def test_broadcast_days_partition_the_year_across_daylight_saving():
    for calendar in (
        BERLIN,
        BroadcastCalendar("Europe/Berlin", "02:30"),
        BroadcastCalendar("America/Havana"),
    ):
        start, end = calendar.parse_period("2027-01", "2027-12")
        hours = {}
        for unix_time in range(int(start), int(end), 1800):
            day = calendar.get_broadcast_day(unix_time)
            hours[day] = hours.get(day, 0) + 0.5
        assert all(
            calendar.get_day_span(day).seconds == 3600 * count for day, count in hours.items()
        )
        assert sorted(hours.values()) == [23, *[24] * 363, 25]


def test_parse_command_line_times():
    assert BERLIN.parse_period("2027-03-01", "2027-03-01") == BERLIN.get_day_span(date(2027, 3, 1))
    assert BERLIN.parse_time("2027-03-01T18:03:12.400Z") == 1803924192.4
    assert BERLIN.parse_time("yesterday", end=True) == BERLIN.parse_time("today")
    for text, seconds in (("2h", 7200), ("7d", 604800), ("90 minutes ago", 5400)):
        assert BERLIN.parse_time(text) == pytest.approx(time.time() - seconds, abs=60)
    with pytest.raises(TimeError, match="before it starts"):
        BERLIN.parse_period("2027-03-02", "2027-03-01")


def read_utc_slots(tmp_path, header, *rows):
    path = tmp_path / "schedule.csv"
    path.write_text("\n".join([f"reference;{header}", *(f"ad;{row}" for row in rows)]))
    return [
        " ".join(f"{datetime.fromtimestamp(edge, UTC):%d/%H:%M}" for edge in booking.slot)
        for booking in read_schedule(path, BroadcastCalendar("America/New_York"))
    ]


@pytest.mark.parametrize(
    ("time_text", "expected"),
    [
        *(
            (text, "08/11:00 08/14:00")
            for text in (
                "0600-0900",
                "600-900",
                "06:00:00-09:00:00",
                "6a-9a",
                "6.00-9.00",
                "6h-9h",
                "06:00- 09:00",
            )
        ),
        *(
            (text, "08/23:00 09/02:00")
            for text in (
                "6:00 - 9:00 PM",
                "6-9 PM",
                "6pm-9",
                "1800-2100",
                "6 to 9 p.m. EST",
                "6:00PM-9:00",
            )
        ),
        ("10 PM to 2 AM", "09/03:00 09/07:00"),
        ("11-2 PM", "08/16:00 08/19:00"),
        ("10-2 AM", "09/03:00 09/07:00"),
        ("noon-midnight", "08/17:00 09/05:00"),
        ("00:00-00:00", "08/05:00 09/05:00"),
        ("23:00 - 02:00", "09/04:00 09/07:00"),
        ("06:00-09:00 UTC", "08/06:00 08/09:00"),
        *(
            (text, "08/23:30 08/23:30")
            for text in ("18:30 -05:00", "18:30-0500", "18:30 UTC-05:00")
        ),
    ],
)
def test_time_ranges(tmp_path, time_text, expected):
    assert read_utc_slots(tmp_path, "date;time", f"2027-11-08;{time_text}") == [expected]
    assert read_utc_slots(tmp_path, "time", f"2027-11-08 {time_text}") == [expected]


@pytest.mark.parametrize(
    ("header", "row", "expected"),
    [
        ("date;time;AM/PM", "2027-11-08;6:00;PM", ["08/23:00 08/23:00"]),
        ("date;time;;note", "2027-11-08;6:00-9:00;p.m.;x", ["08/23:00 09/02:00"]),
        ("date;time;Time Zone", "2027-11-08;6:00;Europe/Berlin", ["08/05:00 08/05:00"]),
        ("date;time;zone", "2027-11-08;6:00;UTC+2", ["08/04:00 08/04:00"]),
        ("date;time;zone", "2027-11-08;6:00;North", ["08/11:00 08/11:00"]),
        ("date;time;spots", "2027-11-08;6:00-9:00;2", ["08/11:00 08/14:00"] * 2),
        ("start date;end date;spots", "2027-11-08;2027-11-12;5", ["08/05:00 13/05:00"] * 5),
        (
            "start date;end date;time;spots per day",
            "2027-11-06;2027-11-07;6a-9a;1",
            ["06/10:00 06/13:00", "07/11:00 07/14:00"],
        ),
        ("start date;end date;from;to", "2027-11-08;2027-11-09;23:00;01:00", ["09/04:00 09/06:00"]),
        ("date;time", "2027-11-06;22:00 EDT - 06:00", ["07/02:00 07/11:00"]),
        ("date;from;to", "2027-11-06;22:00:00-04:00;06:00", ["07/02:00 07/11:00"]),
        ("date;time", "2027-11-07;00:00 - 01:00", ["07/04:00 07/05:00"]),
        ("date;time", "2027-11-07;01:00 - 01:30", ["07/05:00 07/06:30"]),
        ("date;time", "2027-03-14;00:00 - 02:30", ["14/05:00 14/07:00"]),
        ("date;time", "2027-03-14;02:30 - 04:00", ["14/07:00 14/08:00"]),
    ],
)
def test_qualifying_columns_and_daylight_saving(tmp_path, header, row, expected):
    assert read_utc_slots(tmp_path, header, row) == expected


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        ("time", "2027-11-08 18:30-05:00", "a slot or a time with a UTC offset"),
        ("date;time", "2027-11-08;06:00:00-09:00", "a slot or a time with a UTC offset"),
        ("date;time", "2027-11-08;6-9", "invalid time of day"),
        ("date;time", "2027-11-08;06:00-06:00", "an exact time or 24 hours"),
        ("date;time", "2027-03-14;02:10 - 02:40", "does not exist"),
        ("date;time;am/pm", "2027-11-08;18:00;AM", "contradicts"),
        ("date;time;am/pm", "2027-11-08;11:00-1:00;PM", "may apply to"),
        ("date;from;to", "2027-11-08;6:00;9:00 PM", "only one of"),
        ("date;time;tz", "2027-11-08;6:00;PST", "PST is not the time of"),
        ("date;end date;time;spots", "2027-11-08;2027-11-12;6a-9a;5", "on each day or in total"),
        ("date;end date;time;spots", "2027-11-08;2027-11-09;11p-1a;5", "on each day or in total"),
        ("date;end date;days", "2027-11-08;2027-11-21;M-F", "restricts a range of dates"),
        ("date;time;spots", "2027-11-08;6:00;2.5", "invalid number of spots"),
    ],
)
def test_ambiguous_slot_raises_with_its_cause(tmp_path, header, row, message):
    with pytest.raises(TableError, match=f"line 2: .*{message}"):
        read_utc_slots(tmp_path, header, row)


def test_id_column_is_the_reference_unless_it_identifies_rows(tmp_path):
    def read_references(*rows):
        path = tmp_path / "schedule.csv"
        path.write_text("id,advert,time\n" + "".join(f"{row},2027-03-01 12:00\n" for row in rows))
        return [(booking.reference, booking.details) for booking in read_schedule(path, BERLIN)]

    assert read_references("1,A30", "2,B30") == [("A30", {"id": "1"}), ("B30", {"id": "2"})]
    assert read_references("A30,Sale") == [("A30", {"advert": "Sale"})]
    for rows in (("17,A30", "19,B30"), ("b-1,A30", "b-2,A30")):
        with pytest.raises(TableError, match="may identify rows or references"):
            read_references(*rows)


def test_workbook_equals_csv(tmp_path):
    workbook = Workbook()
    workbook.active.append(["Notes"])
    sheet = workbook.create_sheet("March")
    for row in (
        ["March plan"],
        [],
        ["Reference", "DATE", "Time", "Price"],
        [7, date(2027, 3, 1), day_time(18, 30), 1200.5],
        ["B", datetime(2027, 3, 1), timedelta(hours=25, minutes=30), 80.0],
        [],
        ["C", "1 March 2027", 630],
        ["Total", None, None, "=SUM(D4:D5)"],
    ):
        sheet.append(row)
    sheet["A4"].number_format = "000"
    workbook.save(tmp_path / "a.xlsx")
    (tmp_path / "a.csv").write_text(
        "\n\nreference,date,time,price\n007,2027-03-01,18:30,1200.5\nB,2027-03-01,25:30,80\n\n"
        "C,2027-03-01,06:30\n"
    )
    assert read_schedule(tmp_path / "a.xlsx", BERLIN) == read_schedule(tmp_path / "a.csv", BERLIN)
    workbook.copy_worksheet(sheet)
    workbook.save(tmp_path / "a.xlsx")
    with pytest.raises(TableError, match="both have a table"):
        read_schedule(tmp_path / "a.xlsx", BERLIN)
