"""The SQL that a payment costs."""

import pytest
from django.db import connections
from django.test.utils import CaptureQueriesContext

from tests.helpers import (
    PAYMENTS_DB,
    attempts,
    commits,
    prepare,
)


def statements(action):
    with CaptureQueriesContext(connections[PAYMENTS_DB]) as queries:
        action()
    return len([query for query in queries if query["sql"] not in ("BEGIN", "COMMIT")])


@commits
@pytest.mark.parametrize(
    ("banks", "counts"), [([], (8, 12)), (["zarinpal"], (11, 17)), (["sadad", "mellat"], (11, 17))], ids=str
)
def test_the_number_of_statements_is_pinned(obh, client, no_receivers, banks, counts):
    obh.use_bank(*banks)
    to_the_bank = statements(lambda: client.get(prepare().get_absolute_url()))
    tab = obh._at_the_bank(attempts().get()).pay()
    assert (to_the_bank, statements(tab.come_back)) == counts
    assert attempts().get().outcome == "paid"
