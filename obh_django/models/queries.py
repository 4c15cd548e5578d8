"""Finding an order's attempts, and an attempt's order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Self

from django.db import models, router
from django.db.models import Q, Value
from django.utils.functional import cached_property

from obh_django import validation
from obh_django.validation import OrderIdentity

if TYPE_CHECKING:
    from obh_django.models import PaymentAttempt


def of_order(identity: OrderIdentity) -> Q:
    # MySQL's "=" ignores letter case, and its startswith does not.
    same_id = Q(order_id=identity.id, order_id__startswith=identity.id)
    if identity.model is None:
        return same_id
    return Q(order_model__in=identity.family, order_pk=identity.pk) | same_id & Q(order_model=None)


class AttemptQuerySet(models.QuerySet["PaymentAttempt"]):
    def for_order(self, order: validation.Order) -> Self:
        return self.filter(of_order(validation.identify(order)))

    def for_orders(self, orders: Iterable[validation.Order]) -> Self:
        """Reads `orders` at once: they may be in another database, and each may compute its own id."""
        identities = [validation.identify(order) for order in orders]
        found = Q(order_id__in=[each.id for each in identities if each.model is None])
        found |= Q(order_id__in=[each.id for each in identities], order_model=None)
        for family in {each.family for each in identities if each.model}:
            found |= Q(order_model__in=family, order_pk__in=[e.pk for e in identities if e.family == family])
        return self.filter(found)

    def with_orders(self) -> Self:
        """Load each attempt's `order` with a query for each model, not for each row."""
        return self.prefetch_related("order")

    def open(self) -> Self:
        return self.filter(is_open=True)

    def paid(self) -> Self:
        return self.filter(pays_order=True)

    def needing_review(self) -> Self:
        # Value() spells out the comparison, without which SQLite ignores the index.
        return self.filter(needs_review=Value(True))


def load_orders(attempts: Sequence[PaymentAttempt]) -> list[models.Model]:
    keys = defaultdict(set)
    for attempt in attempts:
        if key := _order_key(attempt):
            keys[key[0]].add(key[1])
    return [
        order
        for model, pks in keys.items()
        for order in model._base_manager.using(router.db_for_write(model)).filter(pk__in=pks)
    ]


def _order_key(attempt: PaymentAttempt) -> tuple[type[models.Model], object] | None:
    if (model := attempt.order_class) is None:
        return None
    pk = model._meta.pk.to_python(attempt.order_pk)
    return model, tuple(pk) if isinstance(pk, list) else pk


class OrderProperty(cached_property):  # type: ignore[type-arg]
    """A cached property that `prefetch_related` can fill, as it does a generic foreign key."""

    def is_cached(self, attempt: PaymentAttempt) -> bool:
        return "order" in vars(attempt)

    def get_prefetch_querysets(self, attempts: Sequence[PaymentAttempt], querysets: Any = None) -> Any:
        return load_orders(attempts), lambda order: (type(order), order.pk), _order_key, True, "order", True
