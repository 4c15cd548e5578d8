"""Brings what releases 0.1 to 0.3 stored into the tables of 0.4. No process of theirs may be running.

Whatever can concern many rows is one SQL statement. Only unfinished work and reviews are read into Python.
It cannot be reversed, since 0.3 would misread the sessions.
"""

from contextlib import suppress
from datetime import timedelta
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.db import DatabaseError, migrations, models, transaction
from django.db.models import Case, Exists, F, OuterRef, Q, Subquery, Sum, Value, When
from django.utils import timezone

from obh_django import accounts

#: Each state of a session that has gone, with the state and the label that take its place.
STATES = {
    "denied": ("open", "denied"),
    "cancelled": ("unpaid", "cancelled"),
    "failed": ("unpaid", "failed"),
    "lapsed": ("unpaid", "lapsed"),
    "waiting": ("paid", ""),
    "claimed": ("verifying", ""),
    "surplus": ("verifying", ""),
    "refused": ("untaken", "late"),
    "unwanted": ("untaken", "refused"),
    "returned": ("untaken", "returned"),
}


class Tables:
    """The rows, while they have both the old columns and the new."""

    def __init__(self, apps: Any, schema_editor: Any) -> None:
        self.alias = schema_editor.connection.alias
        self.attempts, self.sessions, self.refunds, self.history = (
            apps.get_model("obh_django", name).objects.using(self.alias).order_by()
            for name in ("PaymentAttempt", "BankSession", "Refund", "HistoryEntry")
        )


def carry_over(apps: Any, schema_editor: Any) -> None:
    tables = Tables(apps, schema_editor)
    fill_the_books(tables)
    drop_unopened_sessions(tables)
    decide_waiting_sessions(tables)
    carry_sessions(tables)
    carry_checkouts(tables)
    carry_reviews(tables)
    schedule_unfinished_work(tables)
    if schema_editor.connection.vendor == "postgresql":
        # It alters no table that has deferred checks pending.
        schema_editor.connection.check_constraints()


def fill_the_books(tables: Tables) -> None:
    """Release 0.1 stored no `booked_at`, and marked a refund by `refunded_at` alone."""
    tables.attempts.filter(status="completed", booked_at=None).update(booked_at=F("completed_at"))

    marked = tables.attempts.filter(refunded_at__isnull=False, received_amount__gt=F("refunded_sum"))
    while batch := list(
        marked.values_list("pk", F("received_amount") - F("refunded_sum"), "refunded_at")[:500]
    ):
        tables.refunds.bulk_create(
            tables.refunds.model(
                attempt_id=pk, amount=rials, status="succeeded", created_at=at, completed_at=at
            )
            for pk, rials, at in batch
        )
        marked.filter(pk__in=[pk for pk, _rials, _at in batch]).update(refunded_sum=F("received_amount"))


def drop_unopened_sessions(tables: Tables) -> None:
    """Nobody could pay them. If an attempt's last opening failed, it keeps the gateway's words."""
    unopened = tables.sessions.filter(state="unopened")
    newest = tables.sessions.filter(attempt=OuterRef("pk")).order_by("-pk")[:1]
    failed_last = tables.attempts.alias(newest_state=Subquery(newest.values("state"))).filter(
        pk__in=unopened.values("attempt_id"), newest_state="unopened"
    )
    failed_last.update(last_error=Subquery(newest.values("detail")))
    unopened.delete()


def decide_waiting_sessions(tables: Tables) -> None:
    """A process could die before it gave a paid session the claim. From now on both happen in one commit."""
    for session in tables.sessions.filter(state="waiting").order_by("called_back_at", "pk"):
        attempt = tables.attempts.get(pk=session.attempt_id)
        if attempt.claimed_at:
            continue
        is_paid_or_held = tables.attempts.filter(
            Q(status="completed", refunded_at=None)
            | Q(status="conflict")
            | Q(review_reasons__has_key="stray"),
            order_id=attempt.order_id,
        ).exists()
        if attempt.is_open and not is_paid_or_held:
            session.state, attempt.claimed_at, attempt.provider = "claimed", timezone.now(), session.bank
            attempt.save(using=tables.alias, update_fields=["claimed_at", "provider"])
        else:
            session.state = "surplus" if session.keeps_money else "refused"
        session.save(using=tables.alias, update_fields=["state"])


def carry_sessions(tables: Tables) -> None:
    claimed = tables.sessions.filter(attempt=OuterRef("pk"), state="claimed")
    tables.attempts.filter(claimed_at__isnull=False).update(claim=Subquery(claimed.values("pk")))
    for old, (state, why) in STATES.items():
        tables.sessions.filter(state=old).update(state=state, why=why)

    # Release 0.2 kept a callback's receipt in `reference_number`, and had no `callback_data`.
    of_0_2 = tables.sessions.filter(receipt="", callback_data__isnull=True).exclude(reference_number="")
    of_0_2.update(receipt=F("reference_number"))


def carry_checkouts(tables: Tables) -> None:
    """Only an open attempt still needs its customer's choice, and its own window."""
    still_open = tables.attempts.filter(is_open=True)
    still_open.filter(any_gateway=False).exclude(provider="obh").update(chosen_gateway=F("gateway"))
    for name in list(still_open.values_list("account", flat=True).distinct()):
        # An account's function may need secrets or tables that `migrate` lacks. Its attempts get the default.
        with suppress(ImproperlyConfigured, DatabaseError), transaction.atomic(using=tables.alias):
            still_open.filter(account=name).update(window=accounts.get(name).checkout_window())


def carry_reviews(tables: Tables) -> None:
    under_review = tables.attempts.filter(needs_review=True)
    # This review named its sessions by their order numbers, and now lists their ids.
    for attempt in under_review.filter(review_reasons__has_key="stray"):
        strays = tables.sessions.filter(attempt=attempt, state="stray").order_by("pk")
        named = [each for each in strays if str(each.order_number) in attempt.review_reasons["stray"]]
        attempt.review_reasons["stray"] = " ".join(str(each.pk) for each in named or strays)
        attempt.save(using=tables.alias, update_fields=["review_reasons"])

    # The failed refunds that staff were told of since they last dismissed the review. A trial has no signals.
    for attempt in under_review.filter(review_reasons__has_key="refund_failed"):
        history = tables.history.filter(attempt=attempt)
        dismissed = history.filter(action="dismissed").order_by("pk").last()
        failures = history.filter(action="refund_failed", pk__gt=dismissed.pk if dismissed else 0)
        told = failures if attempt.is_trial else failures.exclude(signal="")
        tables.refunds.filter(pk__in=told.values("refund_id")).update(needs_review=True)


def schedule_unfinished_work(tables: Tables) -> None:
    """Refunds and delivery notices had schedules of their own, and are now part of their attempt's work."""
    now, attempts = timezone.now(), tables.attempts

    # `watch_until` outlived a hosted watch. Now it is set exactly while an attempt that has ended is asked about.
    is_over = Q(check_at=None) | ~Q(status="abandoned")
    attempts.filter(is_over, watch_until__isnull=False).update(watch_until=None)
    may_keep_money = tables.sessions.filter(
        attempt=OuterRef("pk"), keeps_money=True, state__in=["open", "unpaid"]
    )
    watched = attempts.filter(Exists(may_keep_money), is_open=None, check_at__isnull=False)
    watched.update(watch_until=now + timedelta(hours=1))

    pending = tables.refunds.filter(status="pending")
    total = pending.filter(attempt=OuterRef("pk")).values("attempt").annotate(rials=Sum("amount"))
    attempts.filter(pk__in=pending.values("attempt_id")).update(
        refunding_sum=Subquery(total.values("rials")), check_at=now
    )
    notices = tables.sessions.filter(check_at__isnull=False)
    notices.update(handed_over_at=now)
    attempts.filter(pk__in=notices.values("attempt_id")).update(check_at=now)

    # Every process has stopped, so all leases are void. A delivery that was cut short counts as a try.
    attempts.filter(check_at__gt=now).update(check_at=now)
    cut_short = Case(When(is_leased=True, then=Value(1)), default=Value(0))
    tables.history.filter(deliver_at__isnull=False).update(tries=F("tries") + cut_short, deliver_at=now)


class Migration(migrations.Migration):
    dependencies = [("obh_django", "0004_gateways")]

    operations = [
        migrations.CreateModel(
            name="Breaker",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("account", models.CharField(max_length=64)),
                ("provider", models.CharField(max_length=16)),
                ("kind", models.CharField(max_length=16)),
                ("failures", models.IntegerField(default=0)),
                ("cause", models.CharField(max_length=16)),
                ("error", models.TextField(blank=True)),
                ("failed_at", models.DateTimeField()),
                ("retry_at", models.DateTimeField(null=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.AddField(
            model_name="banksession",
            name="handed_over_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="banksession",
            name="why",
            field=models.CharField(
                blank=True,
                choices=[
                    ("cancelled", "Cancelled by the customer"),
                    ("failed", "Failed at the gateway"),
                    ("lapsed", "Ended at the gateway"),
                    ("denied", "Not confirmed by the gateway"),
                    ("late", "Not taken: the gateway returns it"),
                    ("refused", "Refused by the shop: the gateway returns it"),
                    ("returned", "Returned by the gateway"),
                ],
                default="",
                max_length=16,
            ),
        ),
        migrations.AddField(
            model_name="paymentattempt",
            name="chosen_gateway",
            field=models.CharField(blank=True, default="", max_length=40),
        ),
        migrations.AddField(
            model_name="paymentattempt",
            name="claim",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="paymentattempt",
            name="expires_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="paymentattempt",
            name="failing_since",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="paymentattempt",
            name="last_error",
            field=models.TextField(blank=True, default=""),
        ),
        migrations.AddField(
            model_name="paymentattempt",
            name="opening_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="paymentattempt",
            name="refunding_sum",
            field=models.BigIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="paymentattempt",
            name="window",
            field=models.DurationField(default=timedelta(minutes=15)),
        ),
        migrations.AddField(
            model_name="refund",
            name="needs_review",
            field=models.BooleanField(default=False),
        ),
        migrations.AddConstraint(
            model_name="breaker",
            constraint=models.UniqueConstraint(
                fields=("account", "provider", "kind"), name="obh_one_breaker"
            ),
        ),
        migrations.RenameField(model_name="historyentry", old_name="failures", new_name="tries"),
        migrations.RunPython(carry_over),
        migrations.DeleteModel(
            name="ProviderState",
        ),
        migrations.RemoveIndex(
            model_name="banksession",
            name="obh_session_due",
        ),
        migrations.RemoveIndex(
            model_name="refund",
            name="obh_refund_due",
        ),
        migrations.RemoveField(
            model_name="banksession",
            name="check_at",
        ),
        migrations.RemoveField(
            model_name="historyentry",
            name="is_leased",
        ),
        migrations.RemoveField(
            model_name="paymentattempt",
            name="any_gateway",
        ),
        migrations.RemoveField(
            model_name="paymentattempt",
            name="session_wanted_at",
        ),
        migrations.RemoveField(
            model_name="paymentattempt",
            name="unanswered_since",
        ),
        migrations.RemoveField(
            model_name="refund",
            name="check_at",
        ),
        # These lose their defaults in the database, which let an older release go on writing.
        migrations.AlterField(
            model_name="banksession",
            name="keeps_money",
            field=models.BooleanField(default=False),
        ),
        migrations.AlterField(
            model_name="banksession",
            name="long_token",
            field=models.TextField(blank=True, default=""),
        ),
        migrations.AlterField(
            model_name="banksession",
            name="loss",
            field=models.CharField(
                blank=True,
                choices=[
                    ("unreadable", "The callback could not be read"),
                    ("denied", "The gateway did not confirm the payment"),
                    ("too_late", "It was too late to verify"),
                ],
                default="",
                max_length=16,
            ),
        ),
        migrations.AlterField(
            model_name="banksession",
            name="receipt",
            field=models.CharField(blank=True, default="", max_length=191),
        ),
        migrations.AlterField(
            model_name="banksession",
            name="state",
            field=models.CharField(
                choices=[
                    ("open", "No result"),
                    ("unpaid", "Not paid"),
                    ("paid", "Waiting to be taken"),
                    ("verifying", "Being taken"),
                    ("taken", "Taken"),
                    ("stray", "Taken, but not this attempt's payment"),
                    ("untaken", "Not taken: the gateway returns it"),
                    ("closed", "Closed by staff"),
                ],
                default="open",
                max_length=16,
            ),
        ),
        migrations.AlterField(
            model_name="paymentattempt",
            name="account",
            field=models.CharField(default="default", max_length=64, verbose_name="account"),
        ),
        migrations.AlterField(
            model_name="paymentattempt",
            name="checkout_origin",
            field=models.CharField(blank=True, default="", max_length=300),
        ),
        migrations.AlterField(
            model_name="paymentattempt",
            name="declined_rounds",
            field=models.IntegerField(default=0),
        ),
        migrations.AlterField(
            model_name="paymentattempt",
            name="is_trial",
            field=models.BooleanField(default=False),
        ),
        migrations.AlterField(
            model_name="paymentattempt",
            name="language",
            field=models.CharField(blank=True, default="", max_length=35),
        ),
        migrations.AlterField(
            model_name="paymentattempt",
            name="metadata",
            field=models.JSONField(default=dict),
        ),
        migrations.AlterField(
            model_name="paymentattempt",
            name="national_id",
            field=models.CharField(blank=True, default="", max_length=10, verbose_name="national id"),
        ),
        migrations.AlterField(
            model_name="paymentattempt",
            name="provider",
            field=models.CharField(default="obh", max_length=16, verbose_name="provider"),
        ),
        migrations.AlterField(
            model_name="paymentattempt",
            name="refunded_sum",
            field=models.BigIntegerField(default=0),
        ),
        migrations.AlterField(
            model_name="paymentattempt",
            name="reports_to_obh",
            field=models.BooleanField(default=False),
        ),
        migrations.AlterField(
            model_name="historyentry",
            name="action",
            field=models.CharField(
                choices=[
                    ("changed", "Status changed"),
                    ("flagged", "Put before staff"),
                    ("offered", "OBH reported a payment"),
                    ("recovered", "Signal delivered at last"),
                    ("linked", "Payment linked"),
                    ("closed", "Attempt closed"),
                    ("accepted", "Payment accepted"),
                    ("refunded", "Marked refunded"),
                    ("dismissed", "Review dismissed"),
                    ("refund_sent", "Refund sent"),
                    ("refund_done", "Refund made"),
                    ("refund_failed", "Refund failed"),
                    ("handed_over", "Delivery confirmed to the gateway"),
                    ("refused", "The shop refused the payment"),
                    ("not_received", "Marked as never received"),
                    ("resent", "Signal sent again"),
                    ("erased", "Personal data erased"),
                ],
                max_length=16,
            ),
        ),
        migrations.AlterField(
            model_name="historyentry",
            name="route",
            field=models.CharField(
                choices=[
                    ("checkout", "checkout"),
                    ("pay", "pay page"),
                    ("return", "customer's return"),
                    ("callback", "the gateway's callback"),
                    ("status", "status poll"),
                    ("webhook", "webhook"),
                    ("retry-pending", "retry-pending"),
                    ("sync", "check with the gateway"),
                    ("reconciliation", "reconciliation"),
                    ("receiver", "the shop's code"),
                ],
                max_length=16,
            ),
        ),
    ]
