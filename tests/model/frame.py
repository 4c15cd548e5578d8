"""What the two models share. A story is a list of random steps, and its seed alone decides them."""

import random
from collections import Counter

from obh_django.models import BankSession, HistoryEntry, PaymentAttempt, ProviderState, Refund, Report
from obh_django.services import outbox
from obh_django.testing import OBH
from tests.helpers import attempts
from tests.orders.models import Heard

FINAL = {"completed", "failed", "cancelled", "expired", "rejected"}
ORDERS = ["a", "a", "a", "b"]
#: Counted back from the newest, which is where things happen.
RECENT = [0, 0, 0, 0, 1, 1, 2, 3]


def pick(items, index):
    items = list(items)
    return items[-1 - index % len(items)] if items else None


def rule(weight=1, **choices):
    """Make a method a step. Each argument is drawn from its list, where a repeat makes a value likelier."""

    def mark(method):
        method.weight, method.choices = weight, choices
        return method

    return mark


class Model:
    steps = 30

    def __init__(self, obh, clock, troubles, seed):
        """Receivers raise the errors in `troubles`, until there are none left."""
        self.obh, self.clock, self.troubles, self.statuses = obh, clock, troubles, {}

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
        assert not outbox.undelivered().exists(), "a signal is stuck"

    def close(self):
        """After the story, however it ended."""

    def heard(self):
        return Counter(Heard.objects.values_list("signal", "order_id", "number"))


def story(model, seed):
    chance = random.Random(seed)
    rules = [each for each in vars(model).values() if hasattr(each, "choices")]
    return [
        (each.__name__, {name: chance.choice(values) for name, values in each.choices.items()})
        for each in chance.choices(rules, [each.weight for each in rules], k=model.steps)
    ]


def play(model, seed, steps, clock, troubles):
    """Return what went wrong, if anything did."""
    troubles.clear()
    for table in (HistoryEntry, Refund, Report, BankSession, PaymentAttempt, ProviderState):
        table.current().delete()
    Heard.objects.all().delete()
    with OBH() as obh:
        shop = model(obh, clock, troubles, seed)
        try:
            for name, arguments in steps:
                getattr(shop, name)(**arguments)
                shop.check()
            shop.come_to_rest()
        except Exception as error:
            return error
        finally:
            shop.close()
    return None


def shortened(steps, fails):
    for index in reversed(range(len(steps))):
        if fails(shorter := steps[:index] + steps[index + 1 :]):
            steps = shorter
    return steps
