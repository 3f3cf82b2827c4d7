import math
import random
from datetime import UTC, datetime, timedelta

import pytest

from finetune.data.dates import read_times
from finetune.errors import UserError


def read(*cells, order=None):
    return read_times(cells, lambda index: f"line {index + 1}", order)


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


SPELLINGS = {
    "2024-03-23": [
        *("2024/3/23", "23/03/2024", "3/23/24", "23.3.24", "23. 3. 2024", "20240323", "23032024", "45374"),
        *("23 March 2024", "Mar 23, 2024", "23-Mar-24", "Saturday, March 23rd, 2024", "2024年3月23日", "Sat 23/3/2024"),
    ],
    "2024-03-23 15:30": [
        *("2024-03-23T15:30:00Z", "2024-03-23 17:30+02:00", "3/23/2024 3:30 PM", "23.03.2024 15:30", "1711207800000"),
        *("Sat, 23 Mar 2024 10:30:00 -0500", "Sat Mar 23 15:30:00 +0000 2024", "March 23, 2024 at 10:30am EST"),
        *("23/Mar/2024:08:30:00 -0700", "2024-03-23 15:30:00 UTC", "23 Mar 2024 18:30 GMT+3", "1711207800"),
        *("45374.6458333333", "20240323T153000Z", "2024-03-23 21:00:00 +05:30", "23/03/2024 15h30"),
    ],
    "2024-01-01": ["2024", "2024-01", "1/2024", "January 2024", "Q1 2024", "1/1/2024 12am"],
}


@pytest.mark.parametrize(("cell", "moment"), [(cell, moment) for moment in SPELLINGS for cell in SPELLINGS[moment]])
def test_dates_are_read_as_people_write_them(cell, moment):
    assert read(cell, "1999-12-31") == [at(moment), at("1999-12-31")]


@pytest.mark.parametrize("form", ["%d/%m/%Y %H:%M", "%m/%d/%y %I:%M %p", "%d.%m.%y %H:%M", "%b %d, %Y %H:%M"])
def test_a_column_is_read_as_it_was_written(form):
    draw = random.Random(0)
    moments = [datetime(2021, 1, 1, tzinfo=UTC) + timedelta(minutes=draw.randrange(2_000_000)) for _ in range(100)]
    assert read(*(moment.strftime(form) for moment in moments)) == [moment.timestamp() for moment in moments]


def test_one_date_settles_the_order_of_all():
    assert read("01/02/2024", "13/02/2024")[0] == at("2024-02-01")
    assert read("01/02/2024", "02/13/2024")[0] == at("2024-01-02")
    assert read("01/02/2024", order="mdy") == [at("2024-01-02")]


def test_plain_numbers_keep_their_order_and_gaps_have_no_time():
    *weeks, gap = read("9", "10", "N/A")
    assert weeks == [9, 10]
    assert math.isnan(gap)


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        (["03/03/2024", "01/02/2024"], r"line 2: '01/02/2024' could be 1 February 2024 .* or 2 January 2024"),
        (["24-03-15", "24-04-02"], "--date-order ymd"),
        (["13/02/2024", "02/13/2024"], "line 2.* as dmy; line 1.* as mdy"),
        (["2024-01-01", "3 March"], "line 2: '3 March' is not a date"),
        (["2024-02-30"], "not a date"),
        (["3 March 2024 10:00 IST"], "not a date"),
        (["yesterday"], "not a date"),
    ],
)
def test_a_doubtful_date_is_an_error(cells, words):
    with pytest.raises(UserError, match=words):
        read(*cells)


def test_a_year_and_its_month_with_a_point_are_no_number():
    september, october = read_times(["2024.9", "2024.10"], str)
    assert october - september == 30 * 86_400
