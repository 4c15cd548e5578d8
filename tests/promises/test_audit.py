"""The soak run's audit fails for each kind of fault, and for no sound order."""

import time
from contextlib import nullcontext
from unittest import mock

import pytest

from benchmarks.soak import records
from benchmarks.soak.audit import Attempt, Cause, Order, Payment, WayBack, audit
from obh_django import services
from obh_django.providers import Inquiry
from obh_django.providers.sadad import Sadad
from obh_django.providers.zarinpal import Zarinpal
from tests.helpers import start


def order(*parts, total=90, **details):
    payments = [each for each in parts if isinstance(each, Payment)]
    attempts = [each for each in parts if isinstance(each, Attempt)]
    return Order(total=total, payments=payments, attempts=attempts, **details)


def kept(**changes):
    return Payment(amount=90, **changes)


def returned(way_back=WayBack.ANSWERED, **changes):
    return Payment(amount=90, is_kept=False, way_back=way_back, **changes)


def paid(**changes):
    return Attempt(**{"status": "completed", "shipments": 1, "reported": {"completed"}} | changes)


def held(reason, **changes):
    return Attempt(status="completed", received=90, reasons={reason}, **changes)


def found(order):
    return {name for name, count in audit([order]).items() if count}


REFUSED = "returned because we refused the callback"
NOT_FOUND = "returned because we failed to find it by asking"
NOT_VERIFIED = "returned because we did not verify it in time"
TURNED_AWAY = f"returned because {Cause.TURNED_AWAY.value}"
NEEDLESS = "other payment with staff needlessly"
FAULTY = [
    ("lost", order(kept(), Attempt(status="failed", reported={"failed"}))),
    ("lost", order(kept(), held("refund_unclear", refunds_pending=89))),
    ("lost", order(kept(), held("report_refused", refunds_pending=90))),
    ("lost", order(kept(), kept(keeps_unverified=True), paid())),
    ("charged twice", order(kept(), kept(), paid(), held("refund_unclear", refunds_pending=90))),
    ("shipped twice", order(kept(), paid(shipments=2))),
    ("shipped without its money", order(paid())),
    ("shipped without its money", order(kept(), paid(), total=180)),
    ("shipped after its deadline", order(kept(missed_the_deadline=True), paid())),
    ("refunded twice", order(kept(refunds=[9, 9]), paid(refunded=18), refunds_asked=[9])),
    ("refunds booked wrongly", order(kept(refunds=[9]), paid(), refunds_asked=[9])),
    ("refunds booked wrongly", order(kept(), paid(refunded=9), refunds_asked=[9])),
    ("stuck", order(Attempt(status="pending", is_stuck=True))),
    (REFUSED, order(returned(WayBack.REFUSED))),
    (NOT_FOUND, order(returned(WayBack.NOT_TAKEN, can_be_asked=True))),
    (NOT_FOUND, order(returned(WayBack.KILLED, can_be_asked=True))),
    (TURNED_AWAY, order(returned())),
    (TURNED_AWAY, order(returned(), returned())),
    (NOT_VERIFIED, order(returned(saw_a_verify=True))),
    (NOT_VERIFIED, order(returned(WayBack.KILLED, saw_a_verify=True))),
    ("changed order with staff", order(kept(), held("objection"), total=180)),
    (NEEDLESS, order(kept(is_late=True), held("late"))),
    (NEEDLESS, order(kept(keeps_unverified=True), held("late"))),
    (NEEDLESS, order(kept(), held("replayed"))),
    ("not reported", order(Attempt(status="abandoned"))),
    ("reported twice or wrongly", order(kept(), paid(reported={"completed", "expired"}))),
    ("reported twice or wrongly", order(Attempt(status="failed", is_reportable=False, reported={"failed"}))),
    (
        "reported twice or wrongly",
        order(kept(), held("refund_unclear", refunds_pending=90, reported={"cancelled"})),
    ),
]
SOUND = [
    order(kept(), Attempt(status="abandoned", is_reportable=False), paid()),
    order(kept(refunds=[9]), paid(refunds_pending=9, reasons={"refund_unclear"}), refunds_asked=[9]),
    order(kept(refunds=[90]), paid(shipments=0, refunded=90, reported={"cancelled"}), refunds_asked=[90]),
    order(
        kept(refunds=[30]), held("refund_unclear", refunded=30, refunds_pending=60), refunds_asked=[30, 60]
    ),
    # Money that its gateway keeps, verified or not, can only go to staff.
    order(kept(), kept(keeps_unverified=True), paid(reasons={"stray"}, strays=1)),
    order(kept(keeps_unverified=True, is_late=True), held("late")),
    order(kept(keeps_unverified=True), held("objection"), total=180),
]


@pytest.mark.parametrize(("fault", "order"), FAULTY)
def test_the_audit_finds_each_kind_of_fault(fault, order):
    assert found(order) == {fault}
    assert audit([order]).keys() == dict(FAULTY).keys()


@pytest.mark.parametrize("order", SOUND)
def test_the_audit_passes_a_sound_order(order):
    assert not found(order)


@pytest.mark.parametrize(
    ("cause", "order"),
    [
        (Cause.CHANGED, order(returned(), total=180)),
        (Cause.LATE, order(returned(is_late=True))),
        (Cause.LATE, order(returned(missed_the_deadline=True))),
        (Cause.REPLACED, order(returned(is_replaced=True))),
        (Cause.TWICE, order(returned(), kept(), paid())),
        (Cause.STAYED_AWAY, order(returned(WayBack.NOT_TAKEN))),
        (Cause.KILLED, order(returned(WayBack.KILLED))),
    ],
)
def test_a_return_that_is_not_our_fault_has_its_cause_and_passes(cause, order):
    assert (order.causes(), found(order)) == ([cause], set())


@pytest.mark.parametrize(
    ("bank", "comes_back", "plant", "fault"),
    [
        ("sadad", True, mock.patch.object(Sadad, "read_callback", side_effect=ValueError), REFUSED),
        ("sadad", True, mock.patch.object(Sadad, "verify", side_effect=KeyError), TURNED_AWAY),
        ("zarinpal", False, mock.patch.object(Zarinpal, "inquire", return_value=Inquiry.UNPAID), NOT_FOUND),
    ],
    ids=["callbacks refused", "never verified", "never found"],
)
def test_a_sale_that_the_app_loses_is_seen_in_the_banks_books_alone(obh, bank, comes_back, plant, fault):
    obh.use_bank(bank)
    customers = []
    for number, shop in enumerate([nullcontext(), plant]):
        with shop:
            attempt = start(f"audited-{number}")
            tab = obh.open_tab(attempt).pay()
            way_back = WayBack.NOT_TAKEN
            if comes_back:
                way_back = WayBack.ANSWERED if tab.come_back().status_code < 400 else WayBack.REFUSED
            obh.retry_pending(attempt.order_id)
        remembered = records.Tab(bank, tab.token, paid_at=time.time(), way_back=way_back)
        customers.append(records.Record(number, attempt.amount, tabs=[remembered]))
    obh.banks[bank].verify_within = -1  # Its time is up.

    sound, lost = records.read(obh.server, customers)
    assert (len(sound.kept), sound.causes(), found(lost)) == (1, [], {fault})


@pytest.mark.parametrize("spare", ["cancelled", "at another bank"])
def test_a_paid_tab_that_goes_back_while_its_order_is_unpaid_unchanged_and_in_time_is_our_fault(obh, spare):
    obh.use_bank("sadad", "mellat")
    customers = []
    for number, ends_the_attempt in enumerate([False, True]):
        attempt = start(f"audited-{number}", gateway="sadad")
        first = obh.open_tab(attempt)
        if spare == "cancelled":
            obh.open_tab(attempt).cancel().come_back()
        else:
            obh.open_tab(start(attempt.order_id, gateway="mellat", replace=True))
        if ends_the_attempt:  # As an app would in which a spare tab voids the first.
            services.close_attempt(attempt)
        assert first.pay().come_back().status_code < 400
        now = time.time()
        remembered = records.Tab("sadad", first.token, now + 600, paid_at=now, way_back=WayBack.ANSWERED)
        customers.append(records.Record(number, attempt.amount, tabs=[remembered]))
    obh.banks["sadad"].verify_within = -1  # Its time is up.

    sound, lost = records.read(obh.server, customers)
    assert (len(sound.kept), sound.causes(), found(lost)) == (1, [], {TURNED_AWAY})
