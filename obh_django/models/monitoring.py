"""What every process knows about the providers, and about `retry-pending`."""

from django.db import models

from obh_django.models.base import Row

FAILURES_IN_AN_OUTAGE = 3


class ProviderState(Row):
    """How calls to one account at one provider are going. There is no row until something has gone wrong."""

    account = models.CharField(max_length=64)
    provider = models.CharField(max_length=16)
    #: Calls in a row that went unanswered, and when the one that made it an outage did.
    failures = models.IntegerField(default=0)
    down_at = models.DateTimeField(null=True)
    #: Calls that a waiting page gave up on, since the last quick answer. After three, only such pages stop calling.
    cut_short = models.IntegerField(default=0)
    probed_at = models.DateTimeField(null=True)
    #: From a Retry-After header.
    paused_until = models.DateTimeField(null=True)
    #: Why it last refused the shop, if it has served no call since.
    refusal = models.TextField(blank=True)
    refused_at = models.DateTimeField(null=True)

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
