"""Everyday pages, and an idle pass, with a thousand attempts stored and then with a million."""

from collections.abc import Callable
from datetime import timedelta
from functools import partial
from statistics import median

from django.contrib.auth.models import User
from django.test import Client
from django.urls import reverse
from django.utils import timezone

from benchmarks.filling import analyse, copy_attempt
from benchmarks.payments import at_the_bank, come_back, pay
from benchmarks.remote import Remote, stand_ins
from benchmarks.support import seconds, table
from obh_django import services
from obh_django.models import PaymentAttempt

FEW, IN_REVIEW = 1000, 20
#: Those whose payments are reported to OBH, and so have the most rows.
BANKS = ("zarinpal", "sadad", "mellat", "digipay")


def _templates(remote: Remote) -> list[PaymentAttempt]:
    """A payment through each bank, and one that was cancelled."""
    attempts = [at_the_bank(bank) for bank in (*BANKS, BANKS[0])]
    for attempt in attempts:
        come_back(pay(remote, attempt, paid=attempt is not attempts[-1]))
    assert services.retry_pending().reported == len(attempts)
    return [PaymentAttempt.reread(attempt) for attempt in attempts]


def _actions(paid: PaymentAttempt, remote: Remote) -> dict[str, Callable[[], object]]:
    staff = Client()
    staff.force_login(User.objects.create_superuser("staff"))

    def page(name: str, query: str = "", *args: object, shows: str = "") -> None:
        response = staff.get(reverse(f"admin:obh_django_paymentattempt_{name}", args=args) + query)
        assert response.status_code == 200
        assert shows in response.content.decode()

    def buy() -> None:
        come_back(pay(remote, at_the_bank("saman")))

    yesterday = timezone.localdate() - timedelta(days=1)
    month = f"?from={yesterday - timedelta(days=30)}&to={yesterday}"
    return {
        "A payment": buy,
        "An idle pass": services.retry_pending,
        "health()": services.health,
        "The admin's list": partial(page, "changelist"),
        "The review queue": partial(page, "changelist", "?review=yes"),
        "A search by receipt": partial(page, "changelist", "?q=2000000500", shows="copy-500"),
        "An attempt's page": partial(page, "change", "", paid.pk),
        "The overview of 31 days": partial(page, "overview", month),
        "The statement of 31 days": partial(page, "statement", month),
    }


def measure(scale: float) -> None:
    most, medians = max(int(1_000_000 * scale), 2 * FEW), []
    with stand_ins(hosted=False) as remote:
        templates = _templates(remote)
        for _ in range(IN_REVIEW):
            late = services.close_attempt(at_the_bank("obh"))
            come_back(pay(remote, late))
        assert PaymentAttempt.objects.needing_review().count() == IN_REVIEW
        actions = _actions(templates[0], remote)
        for first, end in ((len(templates) + IN_REVIEW, FEW), (FEW, most)):
            for offset, template in enumerate(templates):
                copy_attempt(template, range(first + offset, end, len(templates)), minutes_apart=1)
            analyse()
            assert PaymentAttempt.objects.count() >= end
            rounds = [[seconds(action) for action in actions.values()] for _ in range(int(12 * scale) + 3)]
            medians.append([median(column) * 1000 for column in zip(*rounds, strict=True)])
    rows = [
        (name, f"{few:.0f} ms", f"{many:.0f} ms") for name, few, many in zip(actions, *medians, strict=True)
    ]
    table(["", f"{FEW:,} attempts", f"{most:,} attempts"], rows)
