"""Products, a staff login and some weeks of trade, all made through the shop against the stand-ins."""

import random
from datetime import timedelta
from itertools import cycle

from django.contrib.auth.models import User
from django.utils import timezone

from example_project.demo import reviews
from example_project.demo.stage import Stage, staging
from example_project.shop.admin import send_order
from example_project.shop.models import Product
from obh_django import services
from obh_django.testing.server import StandIn

USERNAME, PASSWORD = "staff", "staff"
PRODUCTS = [
    ("Lahijan black tea", "چای سیاه لاهیجان", "#7a2e22", 3_200_000),
    ("Saffron, one gram", "زعفران، یک گرم", "#c8551b", 1_850_000),
    ("Damask rose buds", "غنچهٔ گل محمدی", "#b0486f", 950_000),
    ("Yazd rock candy", "نبات یزد", "#17665b", 640_000),
]
#: Enough to reach well into last month, in either calendar.
DAYS = 38
BANKS = ["zarinpal", "mellat", "sadad", "zarinpal", "digipay", "mellat", "zarinpal"]


def seed(server: StandIn) -> None:
    User.objects.create_superuser(USERNAME, password=PASSWORD)
    for name, persian_name, colour, price in PRODUCTS:
        Product.objects.create(name=name, persian_name=persian_name, colour=colour, price=price, stock=200)
    now = timezone.localtime()
    with staging(server, now - timedelta(days=DAYS)) as stage:
        trade(stage)
        stage.now = now - timedelta(hours=6)
        pay_in_two_tabs(stage)
        refund_one_item(stage)
        reviews.seed(stage)


def trade(stage: Stage) -> None:
    chance, products, banks = random.Random(1), list(Product.objects.all()), cycle(BANKS)
    first_day = stage.now.replace(hour=0)
    for day in range(DAYS - 1):
        for hour in sorted(chance.sample(range(9, 23), chance.choice([0, 0, 1, 1, 1, 2]))):
            stage.now = first_day + timedelta(days=day, hours=hour, seconds=chance.randrange(3600))
            order = stage.order(chance.choice(products), quantity=chance.randint(1, 3))
            attempt = stage.check_out(order, next(banks))
            if chance.random() < 0.12:
                stage.obh.fail(attempt)
            else:
                stage.obh.pay(attempt)
                send_order(order)
        if day % 7 == 0:
            services.retry_pending()  # Reports to OBH.


def pay_in_two_tabs(stage: Stage) -> None:
    attempt = stage.check_out(stage.order(), "sadad")
    for tab in [stage.obh.open_tab(attempt), stage.obh.open_tab(attempt)]:
        tab.pay().come_back()


def refund_one_item(stage: Stage) -> None:
    order = stage.order(quantity=3)
    attempt = stage.obh.pay(stage.check_out(order, "mellat"))
    send_order(order)
    stage.wait(minutes=40)
    services.refund_payment(attempt, amount=order.product.price, note="One tin was dented.")
