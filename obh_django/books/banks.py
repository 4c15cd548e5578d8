"""How each provider is doing."""

from dataclasses import dataclass
from typing import Any

from django.db.models import Count, F, Q
from django.utils import timezone

from obh_django.books.statement import Statement
from obh_django.models import BankSession, ProviderState, SessionState, Status
from obh_django.providers.obh import Hosted
from obh_django.services.worker.health import conditions


@dataclass(frozen=True, kw_only=True)
class Success:
    environment: str
    bank: str
    #: Customers' visits to the bank's page that are over, and those of them whose money was taken.
    visits: int
    paid: int
    #: Times that the provider would not, or could not, open a payment.
    unopened: int

    @property
    def percent(self) -> int:
        return 100 * self.paid // self.visits if self.visits else 0


def success(statement: Statement) -> list[Success]:
    """Of what began in the statement's period, for attempts that have ended."""
    began = statement.period.holds("created_at")
    has_money = Q(state__in=[SessionState.TAKEN, SessionState.STRAY])
    direct = (
        statement.of_attempts(BankSession.current())
        .filter(began, attempt__is_open=None)
        .values(environment=F("attempt__environment"), name=F("bank"))
        .annotate(
            visits=Count("pk", filter=Q(shown_at__isnull=False) | has_money),
            paid=Count("pk", filter=has_money),
            unopened=Count("pk", filter=Q(state=SessionState.UNOPENED)),
        )
    )
    hosted = (
        statement.attempts.filter(began, provider=Hosted.code, is_open=None)
        .values("environment", name=F("provider"))
        .annotate(
            visits=Count("reference"),
            paid=Count("pk", filter=Q(status=Status.COMPLETED)),
            unopened=Count("pk", filter=Q(reference=None)),
        )
    )
    rows: list[Any] = [*direct.order_by("name"), *hosted.order_by()]
    return [Success(bank=row.pop("name"), **row) for row in rows]


@dataclass(frozen=True)
class Standing:
    account: str
    bank: str
    state: ProviderState

    @property
    def is_paused(self) -> bool:
        return self.state.paused_until is not None and self.state.paused_until > timezone.now()


def standings() -> list[Standing]:
    """Of each provider that takes new payments. A function's accounts appear only while they have trouble."""
    return [
        Standing(each.provider.account.name, each.provider.code, each.shared if each.is_silent else each.own)
        for each in conditions()
    ]
