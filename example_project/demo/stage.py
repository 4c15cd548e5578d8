"""Plays customers for the seed, under a clock that can be set back."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

from django.db import connection
from django.test import Client, override_settings
from django.urls import reverse
from django.utils import timezone

from example_project.shop.models import Order, Product
from obh_django.models import PaymentAttempt
from obh_django.testing import OBH
from obh_django.testing.server import StandIn


class Stage:
    def __init__(self, server: StandIn, now: datetime) -> None:
        self.now, self.obh, self.browser = now, OBH(), Client()
        self.obh.server = server  # The test kit, on stand-ins that are already running.

    def wait(self, minutes: int) -> None:
        self.now += timedelta(minutes=minutes)

    def order(self, product: Product | None = None, **fields: object) -> Order:
        self.wait(minutes=3)
        return Order.objects.create(product=product or Product.objects.earliest("price"), **fields)

    def check_out(self, order: Order, gateway: str = "", **form: str) -> PaymentAttempt:
        form |= {"gateway": gateway, "mobile": "09123456789"}
        self.browser.post(reverse("pay", args=[order.token]), form)
        return PaymentAttempt.objects.for_order(order).latest("number")


@contextmanager
def staging(server: StandIn, start: datetime) -> Iterator[Stage]:
    stage = Stage(server, start)
    if connection.vendor == "sqlite":  # Waiting for the disk would double the time that the seed takes.
        connection.cursor().execute("PRAGMA synchronous = OFF")
    with (
        patch.object(timezone, "now", lambda: stage.now.astimezone(UTC)),
        patch.object(server.ledger, "clock", lambda: stage.now.timestamp()),
        patch.object(server, "after_post", lambda: None),
        override_settings(ALLOWED_HOSTS=["testserver"], DEBUG=False, OBH_MAX_TRIES=1),
    ):
        yield stage
    server.after_post()
