import uuid

import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="PaymentAttempt",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("public_id", models.UUIDField(default=uuid.uuid4, editable=False, unique=True)),
                ("order_id", models.CharField(max_length=191, verbose_name="order")),
                ("order_model", models.CharField(max_length=191, null=True)),
                ("order_pk", models.CharField(max_length=191, null=True)),
                ("number", models.IntegerField(verbose_name="attempt")),
                ("idempotency_key", models.CharField(max_length=191, verbose_name="idempotency key")),
                ("external_order_id", models.CharField(max_length=191, verbose_name="order id at OBH")),
                ("request_body", models.BinaryField()),
                ("amount", models.BigIntegerField(verbose_name="amount in rials")),
                ("description", models.TextField(verbose_name="description")),
                (
                    "environment",
                    models.CharField(
                        choices=[("test", "Test"), ("live", "Live")], max_length=8, verbose_name="environment"
                    ),
                ),
                ("gateway", models.CharField(max_length=40, verbose_name="gateway")),
                ("customer_mobile", models.CharField(blank=True, max_length=11, verbose_name="mobile")),
                ("success_url", models.TextField(blank=True)),
                ("failure_url", models.TextField(blank=True)),
                ("created_at", models.DateTimeField(verbose_name="created")),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("started", "Started"),
                            ("pending", "Pending"),
                            ("completed", "Completed"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                            ("expired", "Expired"),
                            ("rejected", "Rejected"),
                            ("conflict", "Conflict"),
                            ("abandoned", "Abandoned"),
                        ],
                        default="started",
                        max_length=16,
                        verbose_name="status",
                    ),
                ),
                ("version", models.IntegerField(default=0)),
                ("is_open", models.BooleanField(default=True, null=True)),
                ("pays_order", models.BooleanField(default=None, null=True)),
                ("needs_review", models.BooleanField(default=False, verbose_name="needs review")),
                ("review_reasons", models.JSONField(default=dict)),
                ("offered_reference", models.CharField(blank=True, max_length=48)),
                ("reference", models.CharField(max_length=48, null=True, verbose_name="OBH reference")),
                ("checkout_url", models.TextField(blank=True)),
                ("received_amount", models.BigIntegerField(null=True)),
                ("received_environment", models.CharField(blank=True, max_length=8)),
                ("trace_number", models.CharField(blank=True, max_length=64, verbose_name="trace number")),
                (
                    "reference_number",
                    models.CharField(blank=True, max_length=64, verbose_name="bank reference number"),
                ),
                ("masked_card_number", models.CharField(blank=True, max_length=64, verbose_name="card")),
                ("card_last_four", models.CharField(blank=True, max_length=4)),
                ("completed_at", models.DateTimeField(null=True, verbose_name="completed")),
                ("refunded_at", models.DateTimeField(null=True, verbose_name="refunded")),
                ("check_at", models.DateTimeField(null=True)),
                ("unanswered_since", models.DateTimeField(null=True)),
                ("watch_until", models.DateTimeField(null=True)),
                ("polled_at", models.DateTimeField(null=True)),
            ],
            options={
                "verbose_name": "payment attempt",
                "verbose_name_plural": "payment attempts",
                "ordering": ["id"],
                "permissions": [
                    ("check_paymentattempt", "Can check payment attempts with OBH"),
                    ("reconcile_paymentattempt", "Can decide about payment attempts"),
                ],
                "default_permissions": ["view"],
                "indexes": [
                    models.Index(fields=["check_at"], name="obh_due"),
                    models.Index(fields=["needs_review", "id"], name="obh_review"),
                    models.Index(fields=["external_order_id"], name="obh_external_id"),
                    models.Index(fields=["created_at"], name="obh_created"),
                    models.Index(fields=["customer_mobile"], name="obh_mobile"),
                    models.Index(fields=["trace_number"], name="obh_trace"),
                    models.Index(fields=["reference_number"], name="obh_bank_reference"),
                    models.Index(fields=["card_last_four"], name="obh_card"),
                ],
                "constraints": [
                    models.UniqueConstraint(fields=("order_id", "number"), name="obh_one_number"),
                    models.UniqueConstraint(fields=("order_id", "is_open"), name="obh_one_open"),
                    models.UniqueConstraint(fields=("order_id", "pays_order"), name="obh_one_pays"),
                    models.UniqueConstraint(
                        fields=("order_pk", "order_model", "number"), name="obh_one_identity"
                    ),
                    models.UniqueConstraint(fields=("idempotency_key",), name="obh_one_key"),
                    models.UniqueConstraint(fields=("reference",), name="obh_one_reference"),
                    models.CheckConstraint(
                        condition=models.Q(
                            models.Q(
                                ("is_open", True),
                                ("is_open__isnull", False),
                                ("status__in", ["started", "pending"]),
                            ),
                            models.Q(
                                models.Q(("status__in", ["started", "pending"]), _negated=True),
                                ("is_open", None),
                            ),
                            _connector="OR",
                        ),
                        name="obh_open_follows_status",
                    ),
                    models.CheckConstraint(
                        condition=models.Q(
                            ("pays_order", None),
                            models.Q(("pays_order", True), ("refunded_at", None), ("status", "completed")),
                            _connector="OR",
                        ),
                        name="obh_only_money_pays",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="HistoryEntry",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("created_at", models.DateTimeField()),
                (
                    "action",
                    models.CharField(
                        choices=[
                            ("changed", "Status changed"),
                            ("flagged", "Put before staff"),
                            ("offered", "OBH reported a payment"),
                            ("recovered", "Signal delivered at last"),
                            ("linked", "Payment linked"),
                            ("closed", "Attempt closed"),
                            ("accepted", "Payment accepted"),
                            ("refunded", "Marked refunded"),
                            ("dismissed", "Unlinked money dismissed"),
                        ],
                        max_length=16,
                    ),
                ),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("started", "Started"),
                            ("pending", "Pending"),
                            ("completed", "Completed"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                            ("expired", "Expired"),
                            ("rejected", "Rejected"),
                            ("conflict", "Conflict"),
                            ("abandoned", "Abandoned"),
                        ],
                        max_length=16,
                    ),
                ),
                (
                    "route",
                    models.CharField(
                        choices=[
                            ("checkout", "checkout"),
                            ("pay", "pay page"),
                            ("return", "customer's return"),
                            ("status", "status poll"),
                            ("webhook", "webhook"),
                            ("retry-pending", "retry-pending"),
                            ("sync", "check with OBH"),
                            ("reconciliation", "reconciliation"),
                            ("receiver", "the shop's code"),
                        ],
                        max_length=16,
                    ),
                ),
                ("actor", models.CharField(blank=True, max_length=255)),
                ("note", models.TextField(blank=True)),
                ("detail", models.TextField(blank=True)),
                ("code", models.CharField(blank=True, max_length=64)),
                ("request_id", models.CharField(blank=True, max_length=64)),
                ("replayed", models.BooleanField(default=False)),
                (
                    "signal",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("payment_completed", "payment_completed"),
                            ("payment_failed", "payment_failed"),
                            ("payment_abandoned", "payment_abandoned"),
                            ("payment_needs_review", "payment_needs_review"),
                        ],
                        db_column="signal_name",
                        max_length=32,
                    ),
                ),
                ("deliver_at", models.DateTimeField(null=True)),
                ("delivered_at", models.DateTimeField(null=True)),
                ("failures", models.IntegerField(default=0)),
                ("last_error", models.TextField(blank=True)),
                (
                    "attempt",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="history",
                        to="obh_django.paymentattempt",
                    ),
                ),
            ],
            options={
                "verbose_name": "history entry",
                "verbose_name_plural": "history",
                "ordering": ["id"],
                "default_permissions": (),
                "indexes": [models.Index(fields=["deliver_at"], name="obh_history_due")],
            },
        ),
    ]
