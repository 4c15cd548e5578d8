import pytest

from benchmarks.soak.audit import Attempt, Order, audit


def paid(**changes):
    return Attempt(**{"status": "completed", "shipments": 1, "reported": {"completed"}} | changes)


def held(reason, **changes):
    return Attempt(status="completed", received=90, reasons={reason}, **changes)


def found(order, **options):
    return {name for name, count in audit([order], **options).items() if count}


FAULTY = [
    ("lost", Order(kept=[90], attempts=[Attempt(status="failed", reported={"failed"})])),
    ("lost", Order(kept=[90], attempts=[held("refund_unclear")])),
    ("lost", Order(kept=[90], attempts=[held("refund_unclear", refunds_pending=89)])),
    ("lost", Order(kept=[90], attempts=[held("report_refused", refunds_pending=90)])),
    ("charged twice", Order(kept=[90, 90], attempts=[paid(), held("mismatch")])),
    ("shipped twice", Order(kept=[90], attempts=[paid(shipments=2)])),
    ("shipped without money", Order(attempts=[paid()])),
    (
        "refunded twice",
        Order(kept=[90], refunds_asked=[9], refunds_made=[9, 9], attempts=[paid(refunded=18)]),
    ),
    ("refunds booked wrongly", Order(kept=[90], refunds_asked=[9], refunds_made=[9], attempts=[paid()])),
    ("refunds booked wrongly", Order(kept=[90], refunds_asked=[9], attempts=[paid(refunded=9)])),
    ("stuck", Order(attempts=[Attempt(status="pending", is_stuck=True)])),
    ("late or second payment with staff", Order(kept=[90], attempts=[held("late")])),
    ("not reported", Order(attempts=[Attempt(status="abandoned")])),
    ("reported twice or wrongly", Order(kept=[90], attempts=[paid(reported={"completed", "expired"})])),
    ("reported twice or wrongly", Order(attempts=[Attempt(status="abandoned", reported={"failed"})])),
]


@pytest.mark.parametrize(("fault", "order"), FAULTY)
def test_the_soak_runs_audit_finds_each_kind_of_fault(fault, order):
    assert found(order) == {fault}
    assert audit([order]).keys() == dict(FAULTY).keys()


def test_the_audit_passes_sound_orders():
    unopened = Attempt(status="abandoned", had_session=False)
    unclear = paid(refunds_pending=9, reasons={"refund_unclear"})
    unshipped = paid(shipments=0, refunded=90, reported={"cancelled"})
    assert not found(Order(kept=[90], attempts=[unopened, paid()]))
    assert not found(Order(kept=[90], refunds_asked=[9], refunds_made=[9], attempts=[unclear]))
    assert not found(Order(kept=[90], refunds_asked=[90], refunds_made=[90], attempts=[unshipped]))
    assert not found(Order(kept=[90, 90], attempts=[paid(), held("duplicate")]), hosted=True)


def test_a_payment_may_wait_unshipped_and_unreported_while_staff_settle_its_whole_refund():
    waiting = held("refund_unclear", refunded=30, refunds_pending=60)
    order = Order(kept=[90], refunds_asked=[30, 60], refunds_made=[30], attempts=[waiting])
    assert not found(order)
    waiting.reported = {"cancelled"}
    assert found(order) == {"reported twice or wrongly"}
