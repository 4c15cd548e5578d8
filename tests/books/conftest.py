import io
import json
from datetime import timedelta

import pytest
from django.core.management import CommandError, call_command

from obh_django import dates
from tests.books.reports import as_text, row_of
from tests.helpers import start


@pytest.fixture
def go_to(clock):
    def go_to(day, **time):
        clock.moment = dates.midnight(dates.parse_day(day)) + timedelta(**time or {"hours": 12})

    return go_to


@pytest.fixture
def rows(obh, go_to):
    """The report of orders a, b and c, which were paid at Mellat on 10, 11 and 12 Aban."""
    obh.use_bank("mellat", "zarinpal")
    for index, order in enumerate("abc"):
        go_to(f"1405/08/1{index}")
        obh.pay(start(order, amount=1_250_000 + index * 50_005))
    return [row_of(order) for order in "abc"]


@pytest.fixture
def run(tmp_path):
    def run(content, *options, bank="mellat", month="1405/08"):
        """The exit status of obh_compare, and what it printed."""
        (path := tmp_path / "report").write_bytes(content if isinstance(content, bytes) else as_text(content))
        try:
            call_command(
                "obh_compare", bank, str(path), *options, month=month, stdout=(output := io.StringIO())
            )
        except CommandError as error:
            return error.returncode, output.getvalue() or str(error)
        return 0, output.getvalue()

    return run


@pytest.fixture
def compare(run):
    def compare(*arguments, **options):
        """How many payments agree, and the kind, order and line of each difference."""
        status, output = run(*arguments, "--json", **options)
        assert status != 2, output
        result = json.loads(output)
        assert status == bool(result["differences"])
        return result["matched"], [tuple(each.values()) for each in result["differences"]]

    return compare


@pytest.fixture
def refusal(run):
    def refusal(*arguments, **options):
        status, message = run(*arguments, **options)
        assert status == 2, message
        return message

    return refusal
