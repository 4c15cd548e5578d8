"""Products, a staff login, and one of each kind of review, made through the app against the stand-in."""

from typing import Any

from django.contrib.auth.models import User

from example_project.demo.stand_ins import HOSTED
from example_project.shop.models import Order, Product
from obh_django import services
from obh_django.models import PaymentAttempt
from obh_django.providers import Hosted
from obh_django.services import webhooks
from obh_django.services.delivery import FAILURES_BEFORE_REVIEW
from obh_django.signals import payment_completed
from obh_django.testing.server import StandIn

USERNAME, PASSWORD = "staff", "staff"
PRODUCTS = [
    ("Lahijan black tea", "چای سیاه لاهیجان", "#7a2e22", 3_200_000),
    ("Saffron, one gram", "زعفران، یک گرم", "#c8551b", 1_850_000),
    ("Damask rose buds", "غنچهٔ گل محمدی", "#b0486f", 950_000),
    ("Yazd rock candy", "نبات یزد", "#17665b", 640_000),
]


def seed(obh: StandIn) -> None:
    User.objects.create_superuser(USERNAME, password=PASSWORD)
    for name, persian_name, colour, price in PRODUCTS:
        product = Product.objects.create(
            name=name, persian_name=persian_name, colour=colour, price=price, stock=60
        )
    seed_reviews(obh, product)


def seed_reviews(obh: StandIn, product: Product) -> None:
    ledger = obh.ledger

    def send(order: Order | None = None, fault: str | None = None) -> PaymentAttempt:
        order = order or Order.objects.create(product=product, account=HOSTED)
        if fault:
            obh.faults.inject(fault)
        url = order.get_absolute_url()
        attempt = services.prepare_payment(
            order,
            account=HOSTED,
            amount=order.total,
            description=str(order),
            success_url=url,
            failure_url=url,
        )
        return services.sync_payment(attempt)

    def pay(attempt: PaymentAttempt) -> PaymentAttempt:
        ledger.finish(ledger.orders[f"{HOSTED}: {attempt.external_order_id}"], paid=True, webhook=False)
        return services.sync_payment(attempt)

    def fail(**kwargs: Any) -> None:
        raise ConnectionError("The warehouse does not answer.")

    pay(send())
    send(fault="idempotency_conflict")
    pay(send(fault="order_conflict"))

    unlinked = pay(services.close_attempt(send(fault="order_conflict")))
    body, _headers = ledger.webhook(ledger.orders[f"{HOSTED}: {unlinked.external_order_id}"])
    if notice := Hosted.read_webhook(body):
        webhooks.handle(notice, unlinked.merchant)

    deleted = send()
    del ledger.payments[str(deleted.reference)]
    services.sync_payment(deleted)

    mismatched = send()
    ledger.payments[str(mismatched.reference)]["amount"] = str(mismatched.amount // 10)
    pay(mismatched)

    pay(services.close_attempt(send()))  # Late.

    first = services.close_attempt(send())
    second = send(first.order)
    services.accept_payment(pay(first), note="The customer paid in an old tab.")
    pay(second)  # A duplicate.

    edited = send()
    Order.objects.filter(pk=edited.order.pk).update(quantity=2)
    pay(edited)

    payment_completed.connect(fail)
    stuck = pay(send())
    for _ in range(FAILURES_BEFORE_REVIEW - 1):
        services.retry_pending(order=stuck.order)
    payment_completed.disconnect(fail)
