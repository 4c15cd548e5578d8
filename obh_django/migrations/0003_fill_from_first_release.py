"""Fills the new columns and tables from what the first release stored. It can be run again without harm."""

import json
from typing import Any

from django.db import migrations, transaction

UNFINISHED = "The delivery began and has not finished."
BATCH_SIZE = 2000
#: MariaDB's JSON is valid to a depth of 31.
MAX_DEPTH = 30


def is_storable(value: object, depth: int = 1) -> bool:
    if isinstance(value, dict | list):
        parts = [*value, *value.values()] if isinstance(value, dict) else value
        return depth <= MAX_DEPTH and all(is_storable(part, depth + 1) for part in parts)
    return not isinstance(value, str) or "\0" not in value


def metadata_in(body: bytes) -> dict[str, object]:
    """What some database could not hold as JSON stays in the stored request alone."""
    try:
        metadata: dict[str, object] = json.loads(body).get("metadata", {})
    except (ValueError, RecursionError):
        return {}
    metadata.pop("obh_attempt", None)
    return metadata if is_storable(metadata) else {}


def fill(apps: Any, schema_editor: Any) -> None:
    attempts, history, refunds = (
        apps.get_model("obh_django", name).objects.using(schema_editor.connection.alias)
        for name in ("PaymentAttempt", "HistoryEntry", "Refund")
    )
    history.filter(deliver_at__isnull=False, last_error=UNFINISHED).update(is_leased=True, last_error="")

    last_id = 0
    columns = ("id", "request_body", "received_amount", "refunded_at")
    while batch := list(attempts.filter(id__gt=last_id).order_by("id").values_list(*columns)[:BATCH_SIZE]):
        for last_id, body, amount, refunded_at in batch:
            if metadata := metadata_in(bytes(body)):
                attempts.filter(id=last_id).update(metadata=metadata)
            if refunded_at and not refunds.filter(attempt_id=last_id).exists():
                times = {"created_at": refunded_at, "completed_at": refunded_at}
                with transaction.atomic(using=attempts.db):
                    attempts.filter(id=last_id).update(refunded_sum=amount or 0)
                    refunds.create(attempt_id=last_id, amount=amount or 0, status="succeeded", **times)


class Migration(migrations.Migration):
    # Outside a transaction, so that a large table is not locked while the previous release runs on.
    atomic = False
    dependencies = [("obh_django", "0002_banks")]
    operations = [migrations.RunPython(fill, migrations.RunPython.noop)]
