"""The SQL that a payment costs."""

import pytest
from django.db import connections
from django.test.utils import CaptureQueriesContext

from obh_django.testing.tabs import Tab
from tests.helpers import (
    PAYMENTS_DB,
    attempts,
    commits,
    prepare,
    visit,
)


def statements(action):
    """The same on every database: without BEGIN, COMMIT, and the write of no rows that takes SQLite's lock."""
    with CaptureQueriesContext(connections[PAYMENTS_DB]) as queries:
        action()
    return sum(
        query["sql"] not in ("BEGIN", "COMMIT") and not query["sql"].endswith('"id" = 0') for query in queries
    )


@commits
@pytest.mark.parametrize(
    ("banks", "counts"), [([], (9, 14)), (["zarinpal"], (10, 22)), (["sadad", "mellat"], (10, 22))], ids=str
)
def test_the_number_of_statements_is_pinned(obh, no_receivers, banks, counts):
    obh.use_bank(*banks)
    to_the_bank = statements(lambda: visit(prepare()))
    books = obh.banks[banks[0]] if banks else obh.server.ledger
    [token] = books.payments
    assert (to_the_bank, statements(Tab(books, token).pay().come_back)) == counts
    assert attempts().get().outcome == "paid"
