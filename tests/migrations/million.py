"""Times the upgrade from 0.3 of a million attempts on PostgreSQL. No ordinary run collects it.

SERVERS=postgres .ci/with-servers sh -c 'TEST_DATABASE_URL=$POSTGRES_URL pytest -s tests/migrations/million.py'
"""

import os
import time

from tests.helpers import commits
from tests.migrations.released import all_attempts
from tests.migrations.test_upgrade import Shop

ATTEMPTS = int(os.environ.get("ATTEMPTS", 1_000_000))
#: Each recorded order, its share of the copies, and the columns that an earlier release would have left empty.
MIX = [
    ("mellat-reported", 0.40, {}),
    ("digipay-reported", 0.15, {"receipt": "''", "callback_data": "NULL"}),
    ("tea-paid", 0.15, {"booked_at": "NULL"}),
    ("mellat-cancelled", 0.18, {}),
    ("mellat-abandoned", 0.10, {}),
    ("sadad-rejected", 0.02, {}),
]


def copy(shop, order, count, emptied):
    """Store copies of an order's attempt, with its sessions, history and report."""
    attempts = shop.table("PaymentAttempt")
    template, newest = attempts.get(order_id=order).pk, attempts.latest("pk").pk
    name = f"'{order}-' || n"
    unique = dict.fromkeys(("order_id", "external_order_id", "idempotency_key", "reference"), name)
    everywhere = {"public_id": "gen_random_uuid()", **emptied}
    table = attempts.model._meta.db_table
    insert(
        shop,
        attempts.model,
        unique | everywhere,
        f"generate_series(1, {count}) n, {table} t WHERE t.id = {template}",
    )

    of_a_child = {
        "attempt_id": "a.id",
        "order_number": "a.id * 10000 + t.id",
        "token": "t.token || a.id",
        "receipt": "t.receipt || a.id",
        "verified_receipt": "t.verified_receipt || a.id",
    }
    for model in map(shop.app.get_model, ("BankSession", "HistoryEntry", "Report")):
        rows = f"{table} a, {model._meta.db_table} t WHERE a.id > {newest} AND t.attempt_id = {template}"
        insert(shop, model, of_a_child | everywhere, rows)


def insert(shop, model, varying, rows):
    columns = [field.column for field in model._meta.fields if not field.primary_key]
    values = ", ".join(varying.get(column, f"t.{column}") for column in columns)
    with shop.connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO {model._meta.db_table} ({', '.join(columns)}) SELECT {values} FROM {rows}"
        )


@commits
def test_time_the_upgrade(obh, clock, settings):
    shop = Shop("0.3.0", obh, clock, settings)
    with shop.schema():
        shop.fill()
        for order, share, emptied in MIX:
            copy(shop, order, round(ATTEMPTS * share), emptied)
        with shop.connection.cursor() as cursor:
            cursor.execute("VACUUM ANALYZE")
        counts = {
            name: shop.table(name).count() for name in ("PaymentAttempt", "BankSession", "HistoryEntry")
        }
        began = time.perf_counter()
    print(f"\n{counts} took {time.perf_counter() - began:.0f} s, at a load of {os.getloadavg()[0]:.1f}")

    assert all_attempts().count() == counts["PaymentAttempt"]
    assert not all_attempts().filter(status="completed", booked_at=None).exists()
