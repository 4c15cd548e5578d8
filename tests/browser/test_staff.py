"""Staff at work on the demo, with nothing but its pages and the stand-ins' dashboard."""

import pytest
from django.utils import translation

from obh_django.models import Reason
from tests.browser.conftest import DESK, Demo, buy, check_out, pay_at_the_bank, press, see, sign_in, speak

pytestmark = pytest.mark.browser
LIST = "/admin/obh_django/paymentattempt/"
_ = translation.gettext


@pytest.fixture(scope="module", params=["en", "fa"])
def language(request):
    return request.param


@pytest.fixture(scope="module")
def demo(tmp_path_factory, language):
    """Each language has every review to settle."""
    with Demo(tmp_path_factory.mktemp("demo")).running() as demo:
        yield demo


@pytest.fixture
def staff(browser, demo, language):
    """In Persian it is a small phone, in the dark."""
    phone = {"viewport": {"width": 360, "height": 740}, "color_scheme": "dark"}
    screen = phone if language == "fa" else {"viewport": DESK}
    with browser.new_context(base_url=demo.url, **screen) as context, translation.override(language):
        page = sign_in(context.new_page())
        speak(page, language)
        yield page


def confirm(staff, button, picture):
    staff.fill("[name=note]", "Looked at the dashboard.")
    see(staff, _("Note for the history"), f"{picture}-confirm")
    press(staff, button)
    staff.locator(".messagelist").wait_for()


def fact(staff, name):
    return staff.locator(f'dt:text-is("{_(name)}") + dd').first.inner_text()


def link(staff, demo, picture):
    order_id = fact(staff, "Order id at OBH")
    with staff.context.new_page() as dashboard:
        dashboard.goto(f"{demo.stand_in_url}/")
        row = dashboard.get_by_role("row").filter(
            has=dashboard.get_by_role("cell", name=order_id, exact=True)
        )
        reference = row.get_by_text("OBH-").inner_text()
    press(staff, _("Link a payment"))
    staff.fill("#obh-reference", reference)
    press(staff, _("Compare"))
    confirm(staff, _("Link a payment"), picture)


def settle_refund(staff, demo, picture):
    press(staff, _("Settle the refund"))
    staff.get_by_label(_("The bank did not return it")).check()
    confirm(staff, _("Settle the refund"), picture)


def deciding(button):
    def decide(staff, demo, picture):
        press(staff, _(button))
        confirm(staff, _(button), picture)

    return decide


def pressing(button):
    return lambda staff, demo, picture: press(staff, _(button))


WHAT_TO_DO = {
    Reason.IDEMPOTENCY_CONFLICT: deciding("Close the attempt"),
    Reason.OTHER_CONFLICT: deciding("Close the attempt"),
    Reason.NOT_FOUND: deciding("Close the attempt"),
    Reason.ORDER_CONFLICT: link,
    Reason.UNLINKED: link,
    Reason.MISMATCH: deciding("Mark refunded"),
    Reason.DUPLICATE: deciding("Mark refunded"),
    Reason.OBJECTION: deciding("Mark refunded"),
    Reason.LATE: deciding("Accept the payment"),
    Reason.REPLAYED: deciding("Accept the payment"),
    Reason.RECEIVER_FAILED: pressing("Deliver the signal now"),
    Reason.UNCLEAR: pressing("Check now"),
    Reason.REFUND_UNCLEAR: settle_refund,
    Reason.UNCONFIRMED: deciding("Dismiss the review"),
    Reason.UNREADABLE: deciding("Dismiss the review"),
    Reason.STRAY: deciding("Dismiss the review"),
    Reason.REPORT_REFUSED: deciding("Dismiss the review"),
    Reason.DELIVERY_REFUSED: deciding("Dismiss the review"),
}


def test_staff_settle_every_seeded_review(demo, staff, language):
    reasons, met = {str(reason.label): reason for reason in Reason}, []
    staff.goto(f"{LIST}?review=yes")
    see(staff, _("Payment attempts"), f"{language}-list")
    while (rows := staff.locator("#result_list .field-attempt_number a")).count():
        assert len(met) < 2 * len(Reason), f"A review keeps coming back: {met}"
        rows.first.click()
        reason = reasons[staff.locator(".obh-attention h2").first.inner_text()]
        see(staff, _("What to do:"), f"{language}-{reason}")
        WHAT_TO_DO[reason](staff, demo, f"{language}-{reason}")
        message = staff.locator(".messagelist li")
        assert message.get_attribute("class") != "error", message.inner_text()
        met.append(reason)
        staff.goto(f"{LIST}?review=yes")
    see(staff, _("Nothing needs review."))
    assert set(met) >= set(Reason) - {Reason.STRAY, Reason.REFUND_FAILED}  # The demo has neither.


def test_part_of_a_payment_is_refunded_once_although_the_answer_is_lost(demo, page, staff, language):
    order = buy(page)
    check_out(page, "mellat")
    pay_at_the_bank(page)
    paid = demo.kept(order)
    staff.goto(f"{LIST}{demo.attempts(order)[0]['id']}/change/")
    press(staff, _("Refund through the bank"))
    staff.fill("[name=amount]", "۱۰٫۵")
    press(staff, _("Continue"))
    see(staff, _("Write whole rials, without a fraction, like 250,000."), f"{language}-refund-amount")
    staff.fill("[name=amount]", "۱۰۰٬۰۰۰")
    press(staff, _("Continue"))
    demo.fault("lost_answer", on="refund", provider="mellat")
    confirm(staff, staff.locator("[name=confirm]").inner_text(), f"{language}-refund")
    see(staff, _("A refund is unclear"), f"{language}-refund-lost")
    assert demo.kept(order) == paid - 100_000

    press(staff, _("Settle the refund"))
    staff.get_by_label(_("The bank returned the money")).check()
    confirm(staff, _("Settle the refund"), f"{language}-refund-settle")
    see(staff, _("Partly refunded"), f"{language}-refund-done")
    assert demo.kept(order) == paid - 100_000
    assert demo.signals(demo.attempts(order)[0]["id"]).count("refunded") == 1
