import json
import uuid
from decimal import Decimal

import pytest
from django.db import connections
from django.utils import translation
from django.utils.translation import gettext_lazy

from obh_django.exceptions import InvalidPayment
from tests.helpers import attempts, prepare, start
from tests.orders.models import Order, TextOrder, UUIDOrder

pytestmark = pytest.mark.usefixtures("obh")

BAD = {
    "amount": [
        0,
        -1,
        10**18,
        1.0,
        True,
        None,
        Decimal("1.5"),
        Decimal("NaN"),
        "",
        "1.5",
        "1e3",
        "²",
        "9" * 5000,
    ],
    "description": ["", " \n", None, 5, "x" * 501, "😀" * 251, "a\0b", "\ud800"],
    "gateway": ["two words", "x" * 41, 7],
    "customer_mobile": [" " * 2_500_000, "0912", "02112345678", "091234567890", "o9123456789", 9123456789],
    "metadata": [
        [],
        {"a": object()},
        {"a": float("nan")},
        {"a": "x" * 8192},
        {"obh_attempt": 1},
        {"a": ["\0"]},
        {"\0": 1},
        json.loads('{"a":' * 21 + "1" + "}" * 21),
    ],
    "success_url": [
        "javascript:alert(1)",
        "//evil.example",
        "/\\evil.example",
        "cart",
        "myapp://paid",
        "/a\r\nb",
        "http://[",
    ],
    "failure_url": ["ftp://shop.example/", "/" + "ی" * 400],
}


@pytest.mark.parametrize(
    ("field", "value"), [(f, v) for f in BAD for v in BAD[f]], ids=lambda v: ascii(v)[:16]
)
def test_bad_input_is_named_and_nothing_is_stored_or_sent(obh, field, value):
    with pytest.raises(InvalidPayment, match=field) as caught:
        start(**{field: value})
    assert caught.value.details[0]["field"] == field
    assert (attempts().count(), obh.calls) == (0, [])


@pytest.mark.parametrize("amount", [3 * 10**9, Decimal("3E+9"), " 3000000000\n", "۳۰۰۰۰۰۰۰۰۰", "٣٠٠٠٠٠٠٠٠٠"])
def test_amounts_are_whole_rials_beyond_32_bits(obh, amount):
    start(amount=amount)
    assert (attempts().get().amount, obh.payments[0]["amount"]) == (3 * 10**9, "3000000000")


@pytest.mark.parametrize(
    "typed",
    [
        "۰۹۱۲۳۴۵۶۷۸۹",
        "٠٩١٢٣٤٥٦٧٨٩",
        "+98 912 345 6789",
        "0098-912-345-6789",
        "9123456789",
        "\u202a(0912) 345–6789\u202c",
    ],
)
def test_mobiles_are_taken_as_people_type_them(obh, typed):
    assert start(gateway=" Digipay ", customer_mobile=typed).customer_mobile == "09123456789"
    assert json.loads(obh.calls[0].body)["customer"] == {"mobile": "09123456789"}


def test_the_largest_persian_request_fits_obh():
    attempt = start("x" * 172, description="ی" * 498 + "😀", metadata={"n": "ی" * 8131})
    assert attempt.status == "pending"


def test_lazy_text_and_persian_formats_leave_ids_plain(obh):
    with translation.override("fa"):
        attempt = start(Order.objects.create(pk=1234567), amount=1234567, description=gettext_lazy("June"))
    assert (attempt.idempotency_key, attempt.description) == ("order-1234567-attempt-1", "ژوئن")
    assert obh.payments[0]["amount"] == "1234567"


@pytest.mark.parametrize("order", ["", "a b", "a~2", "سفارش", "x" * 173, 1.5, None, True])
def test_an_order_id_must_suit_the_key(order):
    with pytest.raises(InvalidPayment, match="obh_order_id"):
        prepare(order)


def test_an_unsaved_order_is_refused():
    with pytest.raises(InvalidPayment, match="must be saved"):
        prepare(UUIDOrder())


@pytest.mark.parametrize(("model", "pk"), [(Order, 7), (UUIDOrder, uuid.UUID(int=7)), (TextOrder, "A_7/x")])
def test_any_primary_key_works_and_attempts_outlive_their_order(model, pk):
    order = model.objects.create(pk=pk)
    prepare(order)
    assert attempts().for_order(order).get().order == order
    order.delete()
    assert attempts().for_order(pk).get().order is None


def test_two_models_never_share_an_id():
    order, other = Order.objects.create(pk=7), TextOrder.objects.create(pk="7")
    prepare(order)
    with pytest.raises(InvalidPayment, match="obh_order_id"):
        prepare(other)
    assert not attempts().for_order(other).exists()
    other.obh_order_id = "text-7"
    assert prepare(other).idempotency_key == "order-text-7-attempt-1"


def test_one_instance_never_has_two_ids(order):
    prepare(order)
    order.obh_order_id = "other"
    with pytest.raises(InvalidPayment, match="obh_order_id"):
        prepare(order)


def test_two_spellings_never_share_an_attempt():
    lower = prepare("abc")
    assert not attempts().for_order("ABC").exists()
    if connections["default"].vendor == "mysql":
        with pytest.raises(InvalidPayment, match="obh_order_id"):
            prepare("ABC")
    else:
        assert prepare("ABC") != lower


def test_the_prefix_goes_to_obh_but_not_into_order_id(settings):
    settings.OBH_ORDER_PREFIX = "a"
    attempt = prepare("1")
    assert (attempt.order_id, attempt.external_order_id, attempt.idempotency_key) == (
        "1",
        "a1",
        "order-a1-attempt-1",
    )
    settings.OBH_ORDER_PREFIX = ""
    with pytest.raises(InvalidPayment, match="OBH_ORDER_PREFIX"):
        prepare("a1")


@pytest.mark.parametrize("pk", [uuid.UUID(int=171).hex, str(uuid.UUID(int=171)).upper()])
def test_an_order_has_one_id_however_its_primary_key_was_spelt(pk):
    assert prepare(UUIDOrder.objects.create(pk=pk)) == prepare(UUIDOrder.objects.get())


def test_an_attempt_opened_under_a_bare_id_takes_on_the_first_instance(order):
    prepare(order.pk)
    assert prepare(order).order == order
    with pytest.raises(InvalidPayment, match="obh_order_id"):
        prepare(TextOrder.objects.create(pk=str(order.pk)))
