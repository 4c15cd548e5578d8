"""How each provider did in a period. Its state right now is in `services.health()`."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

from django.db.models import Count, F, Q

from obh_django.books.periods import Period
from obh_django.books.statement import Statement
from obh_django.models import Loss, SessionState, Status
from obh_django.providers.obh import Hosted


@dataclass(frozen=True, kw_only=True)
class Success:
    environment: str
    bank: str
    #: Sessions that a customer was sent to and that are over, and those of them whose money was taken.
    visits: int
    paid: int

    @property
    def percent(self) -> int:
        return 100 * self.paid // self.visits if self.visits else 0


def success(statement: Statement) -> list[Success]:
    """Of what began in the statement's period, for attempts that have ended."""
    began = statement.period.holds("created_at")
    has_money = Q(state__in=[SessionState.TAKEN, SessionState.STRAY])
    direct = (
        statement.sessions.filter(began, attempt__is_open=None)
        .values(environment=F("attempt__environment"), name=F("bank"))
        .annotate(
            visits=Count("pk", filter=Q(shown_at__isnull=False) | has_money),
            paid=Count("pk", filter=has_money),
        )
    )
    hosted = (
        statement.attempts.filter(began, provider=Hosted.code, is_open=None)
        .values("environment", name=F("provider"))
        .annotate(
            visits=Count("reference"),
            paid=Count("pk", filter=Q(status=Status.COMPLETED)),
        )
    )
    rows: list[Any] = [*direct.order_by("name"), *hosted.order_by()]
    return [Success(bank=row.pop("name"), **row) for row in rows]


def lost_sales(statement: Statement) -> dict[str, dict[Loss, Counter[str]]]:
    """By environment, cause and bank. The period is of their attempts' creation, as in the list."""
    # Nothing is lost before it is created, and `lost_at` has the index.
    lost = statement.sessions.filter(
        Period(first=statement.period.first).holds("lost_at"), statement.period.holds("attempt__created_at")
    )
    found: dict[str, dict[Loss, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    groups = lost.values_list("attempt__environment", "loss", "bank").annotate(count=Count("*"))
    for environment, loss, bank, count in groups.order_by("loss", "bank"):
        found[environment][Loss(loss)][bank] = count
    return found
