"""Recordings of what earlier releases stored, and the means to put them into a database."""

from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from django.apps import apps
from django.conf import settings
from django.db import connections, router
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.recorder import MigrationRecorder
from django.utils import timezone

from obh_django.models import PaymentAttempt

FOLDER = Path(__file__).parent
#: An upgrade may rewrite these columns. What it makes of them is judged by what then happens.
CONVERTED = {
    "PaymentAttempt": {"check_at", "watch_until", "booked_at", "claimed_at", "review_reasons"},
    "BankSession": {"state", "receipt"},
    "HistoryEntry": {"deliver_at"},
}


class Release:
    """The models as of a release's last migration, which know nothing of later columns and tables."""

    def __init__(self, migration):
        self.connection = connections[router.db_for_write(PaymentAttempt)]
        self.migration = ("obh_django", migration)
        state = MigrationExecutor(self.connection).loader.project_state(self.migration)
        self.app = state.apps.get_app_config("obh_django")

    @contextmanager
    def schema(self):
        """Replace the app's tables with empty ones of this release, and upgrade them afterwards."""
        with self.connection.constraint_checks_disabled(), self.connection.schema_editor() as editor:
            for model in apps.get_app_config("obh_django").get_models():
                editor.delete_model(model)
        MigrationRecorder(self.connection).migration_qs.filter(app="obh_django").delete()
        try:
            MigrationExecutor(self.connection).migrate([self.migration])
            yield
        finally:
            executor = MigrationExecutor(self.connection)
            executor.migrate(executor.loader.graph.leaf_nodes("obh_django"))

    def table(self, model):
        return self.app.get_model(model).objects.using(self.connection.alias)

    def insert(self, model, recorded, **relations):
        rows, columns = self.table(model), {}
        for name, value in recorded.items():
            field = rows.model._meta.get_field(name)
            columns[name] = value.encode() if name == "request_body" else as_stored(field.to_python(value))
        return rows.create(**columns, **relations)

    def store(self, history=(), sessions=(), refunds=(), reports=(), **recorded):
        """Store a recorded attempt with all that belongs to it. An entry names its refund by position."""
        attempt = self.insert("PaymentAttempt", recorded)
        for model, rows in (("BankSession", sessions), ("Report", reports)):
            for row in rows:
                self.insert(model, row, attempt_id=attempt.pk)
        refund_ids = [self.insert("Refund", row, attempt_id=attempt.pk).pk for row in refunds]
        for entry in map(dict, history):
            relations = {"refund_id": refund_ids[entry.pop("refund")]} if "refund" in entry else {}
            self.insert("HistoryEntry", entry, attempt_id=attempt.pk, **relations)

    def rows(self):
        """Each row that an upgrade keeps, by model, with the columns that it must leave as they are."""
        tables = {}
        for model in self.app.get_models():
            if (name := model.__name__) == "ProviderState":
                continue
            today = {field.attname for field in apps.get_model("obh_django", name)._meta.fields}
            columns = (today & {field.attname for field in model._meta.fields}) - CONVERTED.get(name, set())
            rows = self.table(name).exclude(state="unopened") if name == "BankSession" else self.table(name)
            tables[name] = list(rows.order_by("pk").values(*columns))
        for row in tables["PaymentAttempt"]:
            row["request_body"] = bytes(row["request_body"])
        return tables


def as_stored(value):
    return timezone.make_naive(value) if isinstance(value, datetime) and not settings.USE_TZ else value


def all_attempts():
    return PaymentAttempt.objects.using(router.db_for_write(PaymentAttempt))


def latest(order):
    return all_attempts().for_order(order).latest("number")
