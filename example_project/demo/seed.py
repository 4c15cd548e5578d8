"""Products, a staff login and trade since the start of last month, all made through the shop against the stand-ins."""

import random
from datetime import timedelta
from itertools import cycle

from django.contrib.auth.models import User
from django.utils import timezone

from example_project.demo import reviews
from example_project.demo.stage import Stage, staging
from example_project.shop.admin import send_order
from example_project.shop.models import Order, Product
from obh_django import dates, services
from obh_django.testing.server import StandIn

USERNAME, PASSWORD = "staff", "staff"
PRODUCTS = [
    ("Lahijan black tea", "چای سیاه لاهیجان", "#7a2e22", 3_200_000),
    ("Saffron, one gram", "زعفران، یک گرم", "#c8551b", 1_850_000),
    ("Damask rose buds", "غنچهٔ گل محمدی", "#b0486f", 950_000),
    ("Yazd rock candy", "نبات یزد", "#17665b", 640_000),
]
SELLER_IBAN, NATIONAL_ID = "IR430120000000000000000001", "0012345679"
#: One a day, so that each has customers in any month.
BANKS = [
    *("saman", "zarinpal", "sadad", "mellat", "zibal", "digipay", "saman", "parsian", "zarinpal"),
    *("asanpardakht", "mellat", "pasargad", "saman", "irankish", "sepehr", "snapppay"),
]


def seed(server: StandIn) -> None:
    User.objects.create_superuser(USERNAME, password=PASSWORD)
    goods = [product(*each) for each in PRODUCTS]
    gift_card = product("Gift card", "کارت هدیه", "#2f4a8a", 5_000_000, needs_national_id=True)
    teapot = product(
        "Copper teapot, from a workshop",
        "قوری مسی، از یک کارگاه",
        "#a8643a",
        9_000_000,
        seller_iban=SELLER_IBAN,
    )
    now = timezone.localtime()
    with staging(server, dates.midnight(dates.last_month(jalali=True)[0])) as stage:
        trade(stage, goods, days=(now.date() - stage.now.date()).days - 1)
        stage.now = now - timedelta(days=1)
        never_come_back(stage, goods[1])
        stage.obh.pay(stage.check_out(stage.order(gift_card), national_id=NATIONAL_ID))
        stage.obh.pay(stage.check_out(stage.order(teapot)))
        stage.now = now - timedelta(hours=6)
        change_the_order_at_the_bank(stage)
        pay_in_two_tabs(stage)
        refund_one_item(stage)
        reviews.seed(stage)


def product(name: str, persian_name: str, colour: str, price: int, **more: object) -> Product:
    return Product.objects.create(
        name=name, persian_name=persian_name, colour=colour, price=price, stock=200, **more
    )


def trade(stage: Stage, goods: list[Product], days: int) -> None:
    chance, first_day = random.Random(1), stage.now
    for day, bank in zip(range(days), cycle(BANKS)):
        stage.now = first_day + timedelta(days=day, hours=chance.uniform(9, 22))
        order = stage.order(chance.choice(goods), quantity=chance.randint(1, 3))
        if chance.random() < 0.12:
            stage.obh.fail(stage.check_out(order, bank))
        stage.obh.pay(stage.check_out(order, bank))
        send_order(order)
        if day % 7 == 0:
            services.retry_pending()  # Reports to OBH.


def never_come_back(stage: Stage, bought: Product) -> None:
    """Mellat cannot be asked, so the shop never learns of this payment, and the bank returns it."""
    order = stage.order(bought, quantity=4)  # No other order has this total.
    stage.obh.pay(stage.check_out(order, "mellat"), come_back=False)
    stage.wait(minutes=45)
    stage.obh.retry_pending(order)


def change_the_order_at_the_bank(stage: Stage) -> None:
    order = stage.order()
    tab = stage.obh.open_tab(stage.check_out(order, "saman"))
    Order.objects.filter(pk=order.pk).update(quantity=2)
    tab.pay().come_back()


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
