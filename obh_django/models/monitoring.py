"""What every process knows about the providers, and about `retry-pending`."""

from django.db import models

from obh_django.models.base import Row


class ProviderState(Row):
    """How calls to one provider are going. There is no row until something has gone wrong.

    Silence is on a row that accounts share, whose `account` starts with "@". The rest is on the account's own.
    """

    account = models.CharField(max_length=64)
    provider = models.CharField(max_length=16)
    #: Calls in a row that went unanswered, verifies aside, and when the one that made it an outage did.
    failures = models.IntegerField(default=0)
    down_at = models.DateTimeField(null=True)
    #: The orders that it has answered `Busy` since it last opened a payment.
    busy_orders = models.JSONField(null=True)
    #: When a call was last let through although it is down.
    probed_at = models.DateTimeField(null=True)
    #: The orders in a row that it has failed to verify, and when and how the last one failed.
    unverified_orders = models.JSONField(null=True)
    unverified_at = models.DateTimeField(null=True)
    verify_error = models.TextField(blank=True, default="", db_default="")
    #: From a Retry-After header.
    paused_until = models.DateTimeField(null=True)
    #: Why it last refused the shop, if it has served no call since.
    refusal = models.TextField(blank=True)
    refused_at = models.DateTimeField(null=True)
    #: A waiting page has the customer's budget until then.
    lent_until = models.DateTimeField(null=True)
    #: Unused. The release of format version 2 reads it, and may still run during a deploy.
    cut_short = models.IntegerField(default=0)

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["account", "provider"], name="obh_one_state")]

    def __str__(self) -> str:
        return f"{self.provider} for {self.account}"


class Heartbeat(Row):
    """One row, which each full pass of `retry-pending` rewrites."""

    at = models.DateTimeField()
    refused = models.TextField(blank=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return str(self.at)
