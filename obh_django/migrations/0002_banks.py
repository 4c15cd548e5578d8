import uuid

import django.db.models.deletion
from django.db import migrations, models

import obh_django.models.session


class Migration(migrations.Migration):
    dependencies = [
        ("obh_django", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="BankSession",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("check_at", models.DateTimeField(null=True)),
                ("public_id", models.UUIDField(default=uuid.uuid4, editable=False, unique=True)),
                ("bank", models.CharField(max_length=16)),
                (
                    "order_number",
                    models.BigIntegerField(default=obh_django.models.session.new_order_number, unique=True),
                ),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("unopened", "Not opened"),
                            ("open", "No result"),
                            ("cancelled", "Cancelled by the customer"),
                            ("failed", "Failed at the bank"),
                            ("lapsed", "Ended at the bank"),
                            ("waiting", "Waiting to be taken"),
                            ("claimed", "Being taken"),
                            ("denied", "Not confirmed by the bank"),
                            ("taken", "Taken"),
                            ("stray", "Taken, but not this attempt's payment"),
                            ("refused", "Not taken: the bank returns it"),
                            ("returned", "Returned by the bank"),
                            ("closed", "Closed by staff"),
                        ],
                        default="unopened",
                        max_length=16,
                    ),
                ),
                ("created_at", models.DateTimeField()),
                ("token", models.CharField(blank=True, max_length=191)),
                ("page_url", models.TextField(blank=True)),
                ("page_fields", models.JSONField(null=True)),
                ("shown_at", models.DateTimeField(null=True)),
                ("callbacks", models.JSONField(default=list)),
                ("called_back_at", models.DateTimeField(null=True)),
                ("method", models.CharField(blank=True, max_length=64)),
                ("reference_number", models.CharField(blank=True, max_length=64)),
                ("trace_number", models.CharField(blank=True, max_length=64)),
                ("masked_card_number", models.CharField(blank=True, max_length=64)),
                ("card_last_four", models.CharField(blank=True, max_length=4)),
                ("open_verifies", models.IntegerField(default=0)),
                ("verified_receipt", models.CharField(max_length=191, null=True)),
                ("received_amount", models.BigIntegerField(null=True)),
                ("delivery_confirmed_at", models.DateTimeField(null=True)),
                ("code", models.CharField(blank=True, max_length=64)),
                ("detail", models.TextField(blank=True)),
            ],
            options={
                "ordering": ["id"],
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Heartbeat",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("at", models.DateTimeField()),
                ("refused", models.TextField(blank=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="ProviderState",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("account", models.CharField(max_length=64)),
                ("provider", models.CharField(max_length=16)),
                ("failures", models.IntegerField(default=0)),
                ("down_at", models.DateTimeField(null=True)),
                ("cut_short", models.IntegerField(default=0)),
                ("probed_at", models.DateTimeField(null=True)),
                ("paused_until", models.DateTimeField(null=True)),
                ("refusal", models.TextField(blank=True)),
                ("refused_at", models.DateTimeField(null=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Refund",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("check_at", models.DateTimeField(null=True)),
                ("amount", models.BigIntegerField()),
                (
                    "status",
                    models.CharField(
                        choices=[("pending", "Pending"), ("succeeded", "Succeeded"), ("failed", "Failed")],
                        default="pending",
                        max_length=16,
                    ),
                ),
                ("key", models.CharField(max_length=64, null=True)),
                ("order_number", models.BigIntegerField(null=True, unique=True)),
                ("reference", models.CharField(blank=True, max_length=64)),
                ("created_at", models.DateTimeField()),
                ("completed_at", models.DateTimeField(null=True)),
                ("detail", models.TextField(blank=True)),
            ],
            options={
                "ordering": ["id"],
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Report",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("check_at", models.DateTimeField(null=True)),
                ("status", models.CharField(max_length=16)),
                ("created_at", models.DateTimeField()),
                ("sent_at", models.DateTimeField(null=True)),
                ("last_error", models.TextField(blank=True)),
            ],
            options={
                "ordering": ["id"],
                "default_permissions": (),
            },
        ),
        migrations.AlterModelOptions(
            name="paymentattempt",
            options={
                "default_permissions": ["view"],
                "ordering": ["id"],
                "permissions": [
                    ("check_paymentattempt", "Can check payment attempts with OBH"),
                    ("reconcile_paymentattempt", "Can decide about payment attempts"),
                    ("refund_paymentattempt", "Can refund payments through the bank"),
                ],
                "verbose_name": "payment attempt",
                "verbose_name_plural": "payment attempts",
            },
        ),
        migrations.AddField(
            model_name="historyentry",
            name="is_leased",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="paymentattempt",
            name="account",
            field=models.CharField(
                db_default="default", default="default", max_length=64, verbose_name="account"
            ),
        ),
        migrations.AddField(
            model_name="paymentattempt",
            name="any_gateway",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="paymentattempt",
            name="booked_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="paymentattempt",
            name="claimed_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="paymentattempt",
            name="declined_rounds",
            field=models.IntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="paymentattempt",
            name="is_trial",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="paymentattempt",
            name="language",
            field=models.CharField(blank=True, db_default="", default="", max_length=35),
        ),
        migrations.AddField(
            model_name="paymentattempt",
            name="metadata",
            field=models.JSONField(db_default={}, default=dict),
        ),
        migrations.AddField(
            model_name="paymentattempt",
            name="provider",
            field=models.CharField(db_default="obh", default="obh", max_length=16, verbose_name="provider"),
        ),
        migrations.AddField(
            model_name="paymentattempt",
            name="refunded_sum",
            field=models.BigIntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="paymentattempt",
            name="reports_to_obh",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="paymentattempt",
            name="returned_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="paymentattempt",
            name="session_wanted_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="paymentattempt",
            name="unconfirmed_since",
            field=models.DateTimeField(null=True),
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
                    ("handed_over", "Delivery confirmed to the bank"),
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
                    ("callback", "the bank's callback"),
                    ("status", "status poll"),
                    ("webhook", "webhook"),
                    ("retry-pending", "retry-pending"),
                    ("sync", "check with the provider"),
                    ("reconciliation", "reconciliation"),
                    ("receiver", "the shop's code"),
                ],
                max_length=16,
            ),
        ),
        migrations.AlterField(
            model_name="historyentry",
            name="signal",
            field=models.CharField(
                blank=True,
                choices=[
                    ("payment_completed", "payment_completed"),
                    ("payment_failed", "payment_failed"),
                    ("payment_abandoned", "payment_abandoned"),
                    ("payment_needs_review", "payment_needs_review"),
                    ("payment_refunded", "payment_refunded"),
                ],
                db_column="signal_name",
                max_length=32,
            ),
        ),
        migrations.AlterField(
            model_name="paymentattempt",
            name="reference",
            field=models.CharField(max_length=48, null=True, verbose_name="reference"),
        ),
        migrations.AddIndex(
            model_name="paymentattempt",
            index=models.Index(fields=["booked_at", "completed_at"], name="obh_booked"),
        ),
        migrations.AddIndex(
            model_name="paymentattempt",
            index=models.Index(fields=["refunded_at"], name="obh_refunded"),
        ),
        migrations.AddConstraint(
            model_name="paymentattempt",
            constraint=models.CheckConstraint(
                condition=models.Q(("claimed_at", None), ("status", "pending"), _connector="OR"),
                name="obh_claim_is_open",
            ),
        ),
        migrations.AddField(
            model_name="banksession",
            name="attempt",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT,
                related_name="bank_sessions",
                to="obh_django.paymentattempt",
            ),
        ),
        migrations.AddConstraint(
            model_name="providerstate",
            constraint=models.UniqueConstraint(fields=("account", "provider"), name="obh_one_state"),
        ),
        migrations.AddField(
            model_name="refund",
            name="attempt",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT,
                related_name="refunds",
                to="obh_django.paymentattempt",
            ),
        ),
        migrations.AddField(
            model_name="historyentry",
            name="refund",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="obh_django.refund",
            ),
        ),
        migrations.AddField(
            model_name="report",
            name="attempt",
            field=models.OneToOneField(
                on_delete=django.db.models.deletion.PROTECT,
                related_name="obh_report",
                to="obh_django.paymentattempt",
            ),
        ),
        migrations.AddIndex(
            model_name="banksession",
            index=models.Index(fields=["state"], name="obh_session_state"),
        ),
        migrations.AddIndex(
            model_name="banksession",
            index=models.Index(fields=["check_at"], name="obh_session_due"),
        ),
        migrations.AddIndex(
            model_name="banksession",
            index=models.Index(fields=["token"], name="obh_session_token"),
        ),
        migrations.AddIndex(
            model_name="banksession",
            index=models.Index(fields=["reference_number"], name="obh_session_reference"),
        ),
        migrations.AddIndex(
            model_name="banksession",
            index=models.Index(fields=["card_last_four"], name="obh_session_card"),
        ),
        migrations.AddIndex(
            model_name="banksession",
            index=models.Index(fields=["created_at"], name="obh_session_created"),
        ),
        migrations.AddConstraint(
            model_name="banksession",
            constraint=models.UniqueConstraint(fields=("verified_receipt", "bank"), name="obh_one_receipt"),
        ),
        migrations.AddIndex(
            model_name="refund",
            index=models.Index(fields=["check_at"], name="obh_refund_due"),
        ),
        migrations.AddIndex(
            model_name="refund",
            index=models.Index(fields=["completed_at"], name="obh_refund_completed"),
        ),
        migrations.AddConstraint(
            model_name="refund",
            constraint=models.UniqueConstraint(fields=("attempt", "key"), name="obh_one_refund_key"),
        ),
        migrations.AddConstraint(
            model_name="refund",
            constraint=models.CheckConstraint(
                condition=models.Q(("amount__gte", 0)), name="obh_refund_returns_money"
            ),
        ),
        migrations.AddIndex(
            model_name="report",
            index=models.Index(fields=["check_at"], name="obh_report_due"),
        ),
    ]
