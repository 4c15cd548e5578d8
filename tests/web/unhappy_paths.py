"""The ways in which a payment goes wrong, and what the page at the end of each must and must not say.

Each function plays the customer, and returns the address of that page. test_pages.py reads it, and Chromium draws it.
"""

from collections.abc import Callable
from typing import NamedTuple

from django.conf import settings

from obh_django import services
from obh_django.exceptions import NeedsReview, RefusePayment
from obh_django.signals import before_capture, payment_completed
from obh_django.testing.tabs import browse
from tests.helpers import conflict, duplicate, fresh, prepare, raising, receiving
from tests.orders.models import User

URLS = {"success_url": "/thanks/", "failure_url": "/cart/"}
RETURNS, WARNS, RELOADS = "the bank returns it", "not pay again", 'http-equiv="refresh"'
PATHS = []


class Path(NamedTuple):
    walk: Callable
    situation: str
    says: list[str]
    never: list[str]
    kept: int


def ends(situation, *, says, never=(), kept=0):
    return lambda walk: PATHS.append(Path(walk, situation, says, never, kept))


def back_from(tab):
    response = tab.come_back()
    return browse("GET", response.url) if response.url.startswith("/obh/") else response


def at_the_bank(obh, bank, order, **details):
    obh.use_bank(bank)
    attempt = prepare(order, gateway=bank, customer_mobile="09123456789", **details)
    return attempt, obh.open_tab(attempt)


def two_tabs(obh, bank="mellat", order="1", **bank_settings):
    for name, value in bank_settings.items():
        setattr(settings, f"OBH_{name}", value)  # The kit undoes it.
    attempt, first = at_the_bank(obh, bank, order, **URLS)
    return attempt, first, obh.open_tab(attempt)


@ends(
    "unavailable",
    says=["not available right now", "Nothing has been charged", RELOADS],
    never=[WARNS, "another bank"],
)
def every_bank_is_down(obh, clock, order):
    obh.use_bank("sadad", "mellat")
    obh.go_down()
    return prepare(order, **URLS).get_absolute_url()


@ends("unavailable", says=["not available right now", "Nothing has been charged"], never=["bank", WARNS])
def the_shops_password_is_wrong(obh, clock, order):
    obh.use_bank("mellat")
    obh.inject("revoked_key", times=None)
    return prepare(order, **URLS).get_absolute_url()


@ends("unavailable", says=["through Mellat is not available", "Choose another bank", "/cart/"], never=[WARNS])
def the_chosen_bank_is_down(obh, clock, order):
    obh.use_bank("sadad", "mellat")
    obh.go_down("mellat")
    return prepare(order, gateway="mellat", **URLS).get_absolute_url()


@ends("unavailable", says=["through Mellat is not available", "pay later"], never=[WARNS, "another bank"])
def the_only_bank_is_down(obh, clock, order):
    obh.use_bank("mellat")
    obh.go_down()
    return prepare(order, gateway="mellat", **URLS).get_absolute_url()


@ends("unpaid", says=["through Mellat is not", "nothing was charged", "Choose another bank"], never=[RELOADS])
def the_chosen_bank_stays_busy(obh, clock, order):
    obh.use_bank("sadad", "mellat")
    obh.inject("provider_error", times=None, provider="mellat")
    url = prepare(order, gateway="mellat", **URLS).get_absolute_url()
    for _ in range(3):
        browse("GET", url)
        clock.advance(minutes=1)
    return url


@ends("review", says=["staff need to check", WARNS], never=[RELOADS])
def hosted_obh_has_a_conflict(obh, clock, order):
    obh.use_bank()
    return conflict(obh, order).get_absolute_url()


@ends("unpaid", says=["was cancelled", "You can try again"], never=[WARNS, "not received", RELOADS])
def cancels(obh, clock, order):
    return at_the_bank(obh, "mellat", order)[1].cancel().come_back().url


@ends("unpaid", says=["was cancelled", "You can try again"], never=[WARNS, RELOADS])
def cancels_in_the_older_of_two_tabs(obh, clock, order):
    attempt, older = at_the_bank(obh, "mellat", order)
    obh.open_tab(attempt)
    return older.cancel().come_back().url


@ends("paid", says=["Payment received", RETURNS], never=[WARNS], kept=50_000)
def cancels_the_newer_tab_and_pays_in_the_older(obh, clock, order):
    attempt, older = at_the_bank(obh, "mellat", order)
    obh.open_tab(attempt).cancel().come_back()
    return older.pay().come_back().url


@ends("unpaid", says=["did not go through", "your own name"], never=[WARNS])
def pays_with_another_persons_card(obh, clock, order):
    _, tab = at_the_bank(obh, "sadad", order, national_id="0012345679")
    return tab.pay(card_owner="0499370899").come_back().url


@ends("unpaid", says=["cancelled or did not go through", "You can try again"], never=[WARNS, RETURNS])
def cancels_at_hosted_obh(obh, clock, order):
    obh.use_bank()
    return obh.fail(prepare(order)).get_absolute_url()


@ends("unfinished", says=["If you have just paid, do not pay again", RELOADS], never=[RETURNS, "/cart/"])
def looks_while_another_tab_is_at_hosted_obh(obh, clock, order):
    obh.use_bank()
    return f"/obh/return/?obh_reference={obh.open_tab(prepare(order, **URLS)).token}"


@ends("unfinished", says=["You can pay", RETURNS, "/cart/", RELOADS], never=[WARNS, "Nothing has been"])
def pays_and_closes_the_tab_at_a_bank_that_cannot_be_asked(obh, clock, order):
    attempt, tab = at_the_bank(obh, "mellat", order, **URLS)
    tab.pay()
    attempt = fresh(attempt)
    return f"/obh/return/?obh_reference={attempt.reference}"


@ends("expired", says=["start again", RETURNS], never=["was not made", "Nothing has been", RELOADS])
def pays_closes_the_tab_and_looks_after_a_while(obh, clock, order):
    attempt, tab = at_the_bank(obh, "mellat", order, **URLS)
    tab.pay()
    clock.advance(minutes=16)
    return attempt.get_absolute_url()


@ends("unpaid", says=[RETURNS, "You can try again"], never=["was not made"])
def pays_twice_closes_both_tabs_and_looks_the_next_day(obh, clock, order):
    attempt, first, second = two_tabs(obh, "mellat", order)
    first.pay(), second.pay()
    clock.advance(days=1)
    obh.retry_pending(order)
    return attempt.get_absolute_url()


@ends("paid", says=["Payment received"], never=[RETURNS], kept=50_000)
def pays_and_closes_the_tab_at_a_bank_that_can_be_asked(obh, clock, order):
    attempt, tab = at_the_bank(obh, "zarinpal", order)
    tab.pay()
    clock.advance(minutes=5)
    return attempt.get_absolute_url()


@ends("paid", says=["Payment received", RETURNS, "Sadad"], kept=50_000)
def pays_closes_the_tab_and_pays_at_another_bank(obh, clock, order):
    at_the_bank(obh, "mellat", order)[1].pay()
    return at_the_bank(obh, "sadad", order, replace=True)[1].pay().come_back().url


@ends("not_taken", says=["was not taken", RETURNS, "already paid"], never=["/cart/"], kept=50_000)
def pays_in_two_tabs(obh, clock, order):
    _, first, second = two_tabs(obh, "sadad", order)
    first.pay().come_back()
    return second.pay().come_back().url


@ends("review", says=["staff need to check", "already paid"], never=[RETURNS], kept=100_000)
def pays_in_two_tabs_at_hosted_obh(obh, clock, order):
    obh.use_bank()
    return duplicate(obh, order).get_absolute_url()


@ends("review", says=["staff need to check", "already paid"], never=[RETURNS, "/cart/"], kept=100_000)
def pays_in_two_tabs_at_a_gateway_that_keeps_both(obh, clock, order):
    _, first, second = two_tabs(obh, "zibal", order, ZIBAL_LAZY=False)
    first.pay().come_back()
    return second.pay().come_back().url


@ends("unconfirmed", says=["contact us", "before you pay again"], never=[RETURNS, "not taken"])
def is_given_up_at_a_gateway_that_keeps_money(obh, clock, order):
    attempt, *_ = two_tabs(obh, "zibal", order, ZIBAL_LAZY=False)
    return services.close_attempt(attempt).get_absolute_url()


@ends("not_taken", says=["shop could not accept", RETURNS, "/cart/"], never=["stolen", "cancelled", WARNS])
def is_refused_by_the_shop(obh, clock, order):
    _, tab = at_the_bank(obh, "mellat", order, **URLS)
    with receiving(before_capture, raising(RefusePayment("The card looks stolen."))):
        return tab.pay().come_back().url


@ends("review", says=["under review", WARNS], never=["stolen", RETURNS, "/cart/"], kept=50_000)
def is_put_before_staff_by_the_shop(obh, clock, order):
    _, tab = at_the_bank(obh, "mellat", order, **URLS)
    with receiving(payment_completed, raising(NeedsReview("The card looks stolen."))):
        return tab.pay().come_back().url


def _pays_and_no_verify_is_answered(obh, order):
    attempt, tab = at_the_bank(obh, "sadad", order, **URLS)
    obh.inject("lost_answer", times=None, on="verify")
    return attempt, tab.pay().come_back().url


@ends("confirming", says=[WARNS, RELOADS], never=[RETURNS, "/cart/", "/thanks/"], kept=50_000)
def waits_for_a_verify(obh, clock, order):
    return _pays_and_no_verify_is_answered(obh, order)[1]


@ends("unconfirmed", says=["contact us", "before you pay again"], never=[RETURNS], kept=50_000)
def waits_until_staff_close_it(obh, clock, order):
    attempt, url = _pays_and_no_verify_is_answered(obh, order)
    clock.advance(minutes=31)
    obh.retry_pending(order)
    services.close_attempt(attempt, user=User(email="staff@shop.example"))
    return url


@ends("preparing", says=["Payment received", "being prepared", RELOADS], never=["/thanks/"], kept=50_000)
def pays_a_shop_whose_receiver_fails(obh, clock, order):
    _, tab = at_the_bank(obh, "mellat", order, **URLS)
    with receiving(payment_completed, raising(KeyError())):
        return tab.pay().come_back().url


@ends("paid", says=["Of this payment, 20,000 rials was refunded."], kept=30_000)
def is_refunded_in_part(obh, clock, order):
    attempt, _ = at_the_bank(obh, "mellat", order)
    return services.refund_payment(obh.pay(attempt), amount=20_000).get_absolute_url()


@ends("refunded", says=["was refunded"], never=["Payment received"])
def is_refunded(obh, clock, order):
    attempt, _ = at_the_bank(obh, "mellat", order)
    return services.refund_payment(obh.pay(attempt)).get_absolute_url()


@ends("paid", says=["Your payment was received.", "too old"], never=["Tea", "/thanks/"], kept=50_000)
def follows_a_reference_from_an_old_log(obh, clock, order):
    attempt = obh.pay(at_the_bank(obh, "mellat", order, **URLS)[0])
    clock.advance(days=400)
    return f"/obh/return/?obh_reference={attempt.reference}"
