"""How attempts and a shop's own models find each other, and what an attempt keeps about its customer."""

import pytest
from django.apps import apps
from django.db import connections, models
from django.test.utils import CaptureQueriesContext
from django.utils import translation

from obh_django import services
from obh_django.exceptions import InvalidPayment, OrderAlreadyPaid
from obh_django.models import PaymentAttempt
from obh_django.signals import payment_completed
from tests.helpers import attempts, fresh, prepare, problems, receiving, start
from tests.orders.models import GiftOrder, Order, ShoeOrder, TextOrder, UUIDOrder

pytestmark = [pytest.mark.databases, pytest.mark.usefixtures("obh")]


@pytest.mark.parametrize(
    ("paid_as", "loaded_as"), [(ShoeOrder, Order), (Order, ShoeOrder), (GiftOrder, Order)]
)
def test_one_row_is_one_order_under_any_of_its_classes(obh, paid_as, loaded_as):
    ShoeOrder.objects.create()
    attempt, same = obh.pay(start(paid_as.objects.get())), loaded_as.objects.get()
    assert (attempts().for_order(same).get(), type(attempt.order)) == (attempt, paid_as)
    with pytest.raises(OrderAlreadyPaid):
        prepare(same)
    same.obh_order_id = "another-id"
    with pytest.raises(InvalidPayment, match="Keep it constant"):
        prepare(same)


def test_a_relation_that_would_replace_attempt_order_is_named(monkeypatch):
    assert problems() == {}
    field = models.OneToOneField(PaymentAttempt, models.PROTECT)
    field.remote_field.related_model = Order
    monkeypatch.setattr(PaymentAttempt._meta, "related_objects", [field.remote_field])
    assert list(problems()) == ["E009"]


def test_many_orders_attempts_and_their_orders_take_a_query_a_model(obh):
    orders = [Order.objects.create(pk=pk) for pk in (1, 2, 3)]
    others = [UUIDOrder.objects.create(), TextOrder.objects.create(pk="t"), Order.objects.create(pk=4)]
    for order in (*orders, *others, "bare"):
        prepare(order)
    services.close_attempt(attempts().for_order(orders[0]).get())
    others.pop().delete()
    assert [each.order_id for each in attempts().for_orders(Order.objects.filter(pk__lt=3)).open()] == ["2"]

    with CaptureQueriesContext(connections["default"]) as queries:
        assert [each.order for each in attempts().with_orders()] == [*orders, *others, None, None]
    assert len([query for query in queries if "orders_" in query["sql"]]) == 3


@pytest.mark.parametrize("banks", [[], ["mellat"]], ids=str)
def test_metadata_can_be_filtered_and_personal_data_erased(obh, banks):
    obh.use_bank(*banks)
    personal = {"customer_mobile": "09123456789", "metadata": {"name": "Parvin"}}
    paid = obh.pay(start("1", **personal))
    assert attempts().get(metadata__name="Parvin") == paid
    assert services.erase_personal_data("1") == 1
    rows = repr([list(model.current().values()) for model in apps.get_app_config("obh_django").get_models()])
    rows += repr(bytes(fresh(paid).request_body))
    assert [
        text for text in ("Parvin", "9123456789", "******", repr(paid.card_last_four)) if text in rows
    ] == []
    assert (fresh(paid).outcome, fresh(paid).reference_number) == ("paid", paid.reference_number)

    unfinished = start("2", **personal)
    assert (services.erase_personal_data("2"), fresh(unfinished).metadata) == (0, {"name": "Parvin"})


def test_a_resumed_checkout_takes_the_newest_urls(settings):
    settings.OBH_APP_SCHEMES = ["myapp"]
    attempt = prepare(success_url="/first/")
    assert prepare(success_url="myapp://paid/{public_id}") == attempt
    assert fresh(attempt).success_url == f"myapp://paid/{attempt.public_id}"


def test_receivers_run_in_the_checkouts_language(obh):
    languages = []
    with translation.override("fa"):
        attempt = start()
    with receiving(payment_completed, lambda **kwargs: languages.append(translation.get_language())):
        obh.pay(attempt, come_back=False)
        obh.retry_pending()
    assert languages == ["fa"]
