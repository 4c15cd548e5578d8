"""Large tables, made by copying a real attempt."""

from django.db import connection

from obh_django.models import HistoryEntry, PaymentAttempt


def copy_attempt(template: PaymentAttempt, first: int, last: int) -> None:
    """Store copies numbered `first` to `last`, each with its own ids, receipt and history."""
    table, history = PaymentAttempt._meta.db_table, HistoryEntry._meta.db_table
    order_id = "'copy-' || n"
    varying = {
        "public_id": "gen_random_uuid()"
        if connection.vendor == "postgresql"
        else "lower(hex(randomblob(16)))",
        "order_id": order_id,
        "external_order_id": order_id,
        "idempotency_key": "'order-copy-' || n || '-attempt-1'",
    }
    if template.reference:
        varying |= {
            "reference": "'OBH-C' || (1000000000 + n)",
            "trace_number": "'' || (100000 + n * 7 % 900000)",
            "reference_number": "'' || (2000000000 + n)",
            "card_last_four": "'' || (1000 + n % 9000)",
        }
    else:
        body = "convert_from(request_body, 'UTF8')" if connection.vendor == "postgresql" else "request_body"
        body = f"replace({body}, '{template.order_id}', {order_id})"
        varying["request_body"] = (
            f"convert_to({body}, 'UTF8')" if connection.vendor == "postgresql" else f"CAST({body} AS BLOB)"
        )
    columns = [str(field.column) for field in PaymentAttempt._meta.fields if not field.primary_key]
    entry_columns = [
        str(field.column) for field in HistoryEntry._meta.fields if field.name not in ("id", "attempt")
    ]
    newest = PaymentAttempt.objects.latest("pk").pk
    with connection.cursor() as cursor:
        cursor.execute(
            f"WITH RECURSIVE series(n) AS (SELECT {first} UNION ALL SELECT n + 1 FROM series WHERE n < {last}) "
            f"INSERT INTO {table} ({', '.join(columns)}) SELECT {', '.join(varying.get(c, c) for c in columns)} "
            f"FROM series, {table} WHERE id = {template.pk}"
        )
        cursor.execute(
            f"INSERT INTO {history} (attempt_id, {', '.join(entry_columns)}) "
            f"SELECT a.id, {', '.join(f'h.{column}' for column in entry_columns)} FROM {table} a, {history} h "
            f"WHERE a.id > {newest} AND h.attempt_id = {template.pk}"
        )
        if connection.vendor == "postgresql":
            cursor.execute("VACUUM ANALYZE")  # What autovacuum would have done while the table grew.
