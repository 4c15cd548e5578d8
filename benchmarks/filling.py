"""Large tables, made by copying a real attempt."""

from collections.abc import Mapping

from django.db import connection, models

from obh_django.models import BankSession, HistoryEntry, PaymentAttempt, Report


def copy_attempt(template: PaymentAttempt, numbers: range, *, minutes_apart: int = 0) -> None:
    """Store a copy for each number, with its own ids, receipt, sessions, history and report."""
    is_postgresql, table = connection.vendor == "postgresql", PaymentAttempt._meta.db_table
    uuid = "gen_random_uuid()" if is_postgresql else "lower(hex(randomblob(16)))"
    order_id = "'copy-' || n"
    varying = {
        "public_id": uuid,
        "order_id": order_id,
        "external_order_id": order_id,
        "idempotency_key": "'order-copy-' || n || '-attempt-1'",
        "reference": "substr(t.reference, 1, 4) || 'C00000' || (1000000000 + n)",
        "customer_mobile": "'09' || (100000000 + n)",
    }
    for name in ("created_at", "completed_at", "booked_at"):
        age = f"(n * {minutes_apart})"
        varying[name] = (
            f"t.{name} - {age} * interval '1 minute'"
            if is_postgresql
            else f"datetime(t.{name}, -{age} || ' minutes')"
        )
    if template.pays_order:
        varying |= {
            "trace_number": "'' || (100000 + n * 7 % 900000)",
            "reference_number": "'' || (2000000000 + n)",
            "card_last_four": "'' || (1000 + n % 9000)",
        }
    if not template.is_direct:
        body = "convert_from(request_body, 'UTF8')" if is_postgresql else "request_body"
        body = f"replace({body}, '{template.order_id}', {order_id})"
        varying["request_body"] = f"convert_to({body}, 'UTF8')" if is_postgresql else f"CAST({body} AS BLOB)"

    newest = PaymentAttempt.objects.latest("pk").pk
    series = (
        f"WITH RECURSIVE series(n) AS (SELECT {numbers.start} "
        f"UNION ALL SELECT n + {numbers.step} FROM series WHERE n < {numbers[-1]})"
    )
    _insert(PaymentAttempt, varying, f"series, {table} t WHERE t.id = {template.pk}", series)
    of_a_child = {
        "attempt_id": "a.id",
        "created_at": "a.created_at",
        "public_id": uuid,
        "order_number": "a.id",
        "token": "'token-' || a.id",
        "receipt": "a.reference_number",
        "reference_number": "a.reference_number",
        "card_last_four": "a.card_last_four",
        "verified_receipt": "NULLIF(a.reference_number, '')",
    }
    for model in (HistoryEntry, BankSession, Report):
        rows = f"{table} a, {model._meta.db_table} t WHERE a.id > {newest} AND t.attempt_id = {template.pk}"
        _insert(model, of_a_child, rows)


def analyse() -> None:
    """What autovacuum would have done while the tables grew."""
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute("VACUUM ANALYZE")


def _insert(model: type[models.Model], varying: Mapping[str, str], rows: str, prelude: str = "") -> None:
    columns = [str(field.column) for field in model._meta.fields if not field.primary_key]
    values = ", ".join(varying.get(column, f"t.{column}") for column in columns)
    names = ", ".join(map(connection.ops.quote_name, columns))
    with connection.cursor() as cursor:
        cursor.execute(f"{prelude} INSERT INTO {model._meta.db_table} ({names}) SELECT {values} FROM {rows}")
