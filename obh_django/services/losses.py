"""Notices a provider at which sales keep being lost, although every call to it is answered."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

from django.db.models import Count, Max, QuerySet
from django.db.models.functions import Coalesce
from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from obh_django.dates import local_digits
from obh_django.models import BankSession, Loss, PaymentAttempt, Status
from obh_django.providers import registry

PERIOD = timedelta(days=1)
LOST_SALES = 3
UNPAID_ORDERS = 10
_UNPAID = (Status.FAILED, Status.CANCELLED, Status.EXPIRED, Status.ABANDONED)
REMEDIES = {
    Loss.UNREADABLE: gettext_lazy(
        "Its callbacks cannot be read. A redirect, such as to https or www, empties them: run obh_check."
    ),
    Loss.DENIED: gettext_lazy(
        "It does not confirm payments that its callbacks call paid. Check your credentials, and ask the gateway."
    ),
    Loss.TOO_LATE: gettext_lazy(
        "They were verified too late. Check that the worker runs, and that this server can reach the gateway."
    ),
}


def warnings() -> Iterator[str]:
    """About each account's provider, since its last payment and within a day."""
    since = timezone.now() - PERIOD
    attempts, sessions = PaymentAttempt.current().order_by(), BankSession.current().order_by()
    lost = sessions.filter(lost_at__gt=since)
    for account, code, _count in _at_least(LOST_SALES, lost.values_list("attempt__account", "bank"), "pk"):
        recent = lost.filter(
            attempt__account=account, bank=code, lost_at__gt=_last_paid(account, code, since)
        )
        if (causes := Counter(recent.values_list("loss", flat=True))).total() >= LOST_SALES:
            warning = _(
                "%(provider)s has had %(count)s lost sales for the account %(account)s since its last payment."
            )
            yield f"{warning % _names(account, code, causes.total())} {REMEDIES[Loss(causes.most_common(1)[0][0])]}"

    unpaid = attempts.filter(created_at__gt=since, status__in=_UNPAID, is_trial=False)
    for account, code, _count in _at_least(
        UNPAID_ORDERS, unpaid.values_list("account", "provider"), "order_id"
    ):
        visits = unpaid.filter(account=account, provider=code).alias(
            at=Coalesce("bank_sessions__shown_at", "created_at")
        )
        orders = visits.filter(at__gt=_last_paid(account, code, since)).values("order_id").distinct().count()
        if orders >= UNPAID_ORDERS:
            yield _(
                "%(provider)s has had %(count)s unpaid orders for the account %(account)s since its last payment. "
                "Customers may not reach it, or not get back: run obh_check, and try a payment yourself."
            ) % _names(account, code, orders)


def _at_least(least: int, groups: QuerySet[Any, Any], counted: str) -> list[Any]:
    return list(groups.annotate(count=Count(counted, distinct=True)).filter(count__gte=least))


def _last_paid(account: str, code: str, since: datetime) -> datetime:
    paid = PaymentAttempt.current().filter(booked_at__gt=since, account=account, provider=code)
    last: datetime | None = paid.aggregate(last=Max("booked_at"))["last"]
    return last or since


def _names(account: str, code: str, count: int) -> dict[str, str]:
    return {"provider": registry.display_name(code), "account": account, "count": local_digits(count)}
