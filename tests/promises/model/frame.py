"""What the two models share. A story is a list of random steps, and its seed alone decides them."""

import inspect
import random
from collections import Counter
from contextlib import ExitStack
from unittest import mock

from django.test import override_settings

from obh_django import signals
from obh_django.models import BankSession, Breaker, HistoryEntry, PaymentAttempt, Refund, Report
from obh_django.testing import OBH
from tests.helpers import attempts, receiving
from tests.orders.models import Heard

FINAL = {"completed", "failed", "cancelled", "expired", "rejected"}
ORDERS = ["a", "a", "a", "b"]
#: Counted back from the newest, which is where things happen.
RECENT = [0, 0, 0, 0, 1, 1, 2, 3]


def pick(items, index):
    items = list(items)
    return items[-1 - index % len(items)] if items else None


def undelivered():
    return HistoryEntry.current().exclude(deliver_at=None)


def forget_everything():
    for table in (HistoryEntry, Refund, Report, BankSession, PaymentAttempt, Breaker):
        table.current().delete()
    Heard.objects.all().delete()


def rule(weight=1, **choices):
    """Make a method a step. Each argument is drawn from its list, where a repeat makes a value likelier."""

    def mark(method):
        method.weight, method.choices = weight, choices
        return method

    return mark


class Model(ExitStack):
    steps = 30

    def __init__(self, gateway, seed, clock):
        super().__init__()
        self.gateway, self.seed, self.clock, self.statuses = gateway, seed, clock, {}
        #: Receivers raise these errors, until there are none left.
        self.troubles = []

    def begin(self):
        """Before the first step."""
        forget_everything()
        self.enter_context(override_settings())  # So that a story's settings end with it.
        self.obh = self.enter_context(OBH())
        self.enter_context(mock.patch("time.sleep"))
        self.enter_context(receiving(signals.payment_completed, self.make_trouble))
        self.enter_context(receiving(signals.payment_abandoned, self.make_trouble))
        self.enter_context(receiving(signals.payment_refunded, self.hear_of_a_refund))

    def make_trouble(self, **kwargs):
        if self.troubles:
            raise self.troubles.pop()

    def hear_of_a_refund(self, attempt, refund, **kwargs):
        Heard.objects.create(signal="refund", order_id=attempt.order_id, number=refund.pk, superseded=False)

    def check(self):
        """After every step."""
        rows = list(attempts())
        for holds in (lambda row: row.status in ("started", "pending"), lambda row: row.pays_order):
            most = max(Counter(row.order_id for row in rows if holds(row)).values(), default=0)
            assert most <= 1, "two at once"
        heard = self.heard()
        for row in rows:
            before, self.statuses[row.pk] = self.statuses.get(row.pk), row.status
            assert before not in FINAL or before == row.status, "a final status changed"
            times = heard["completed", row.order_id, row.number]
            assert times <= bool(row.pays_order or row.refunded_at), "fulfilled twice"
        assert all(n == 1 for key, n in heard.items() if key[0] != "needs_review"), "a signal came twice"
        return rows

    def come_to_rest(self):
        """After the last step: the faults stop, time passes, and every rial must be accounted for."""
        assert not attempts().filter(status__in=["started", "pending"]).exists(), "an attempt is stuck"
        assert not undelivered().exists(), "a signal is stuck"

    def heard(self):
        return Counter(Heard.objects.values_list("signal", "order_id", "number"))


def story(model, gateway, seed, only=()):
    """With `only`, it has just those steps, in that order."""
    chance = random.Random(f"{gateway} {seed}")
    rules = [each for _, each in inspect.getmembers(model) if hasattr(each, "choices")]
    return [
        (each.__name__, {name: chance.choice(values) for name, values in each.choices.items()})
        for each in only or chance.choices(rules, [each.weight for each in rules], k=model.steps)
    ]


def play(model, gateway, seed, clock, steps):
    """Return what went wrong, if anything did."""
    with model(gateway, seed, clock) as shop:
        try:
            shop.begin()
            for name, arguments in steps:
                getattr(shop, name)(**arguments)
                shop.check()
            shop.come_to_rest()
        except Exception as error:
            return error
    return None


def shortened(steps, fails):
    for index in reversed(range(len(steps))):
        if fails(shorter := steps[:index] + steps[index + 1 :]):
            steps = shorter
    return steps
