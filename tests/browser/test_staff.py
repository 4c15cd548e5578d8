"""Staff at work on the demo, with nothing but its pages and the stand-ins' dashboard and panels."""

import re
from itertools import cycle

import pytest
from django.utils import translation

from obh_django.models import Reason
from obh_django.providers.registry import BANKS
from tests.browser.conftest import DESK, buy, check_out, pay_at_the_bank, press, see, sign_in, speak

pytestmark = pytest.mark.browser
LIST = "/admin/obh_django/paymentattempt/"
_ = translation.gettext


@pytest.fixture(scope="module")
def screens(browser, demo):
    """English at a desk, and Persian on a small phone in the dark."""
    phone = {"viewport": {"width": 360, "height": 740}, "color_scheme": "dark"}
    with (
        browser.new_context(base_url=demo.url, viewport=DESK) as english,
        browser.new_context(base_url=demo.url, **phone) as persian,
    ):
        pages = {"en": sign_in(english.new_page()), "fa": sign_in(persian.new_page())}
        for language, page in pages.items():
            speak(page, language)
        yield pages


def confirm(staff, button, picture):
    staff.fill("[name=note]", "Looked at the dashboard.")
    see(staff, _("Note for the history"), picture and f"{picture}-confirm")
    press(staff, button)
    staff.locator(".messagelist").wait_for()


def fact(staff, name):
    return staff.locator(f'dt:text-is("{_(name)}") + dd').first.inner_text()


def confirm_all_that_is_left(staff, picture):
    staff.wait_for_selector("[name=amount]")
    staff.fill("[name=amount]", re.search(r"\d[\d,٬]*", fact(staff, "Left to refund"))[0])
    press(staff, _("Continue"))
    confirm(staff, staff.locator("[name=confirm]").inner_text(), picture)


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
    assert settle_from_the_panel(staff, demo, "zibal", picture)


def mark_refunded(staff, demo, picture):
    press(staff, _("Mark refunded"))
    confirm_all_that_is_left(staff, picture)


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
    Reason.MISMATCH: mark_refunded,
    Reason.DUPLICATE: mark_refunded,
    Reason.OBJECTION: mark_refunded,
    Reason.LATE: deciding("Accept the payment"),
    Reason.REPLAYED: deciding("Mark as never received"),
    Reason.RECEIVER_FAILED: pressing("Deliver the signal now"),
    Reason.UNCLEAR: pressing("Check now"),
    Reason.REFUND_UNCLEAR: settle_refund,
    Reason.REFUND_FAILED: deciding("Dismiss the review"),
    Reason.UNCONFIRMED: deciding("Dismiss the review"),
    Reason.UNREADABLE: deciding("Dismiss the review"),
    Reason.STRAY: deciding("Dismiss the review"),
    Reason.REPORT_REFUSED: deciding("Dismiss the review"),
    Reason.DELIVERY_REFUSED: deciding("Dismiss the review"),
}


def test_staff_settle_every_seeded_review(demo, screens):
    met = []
    for language, staff in cycle(screens.items()):
        assert len(met) < 2 * len(Reason), f"A review keeps coming back: {met}"
        translation.activate(language)
        staff.goto(f"{LIST}?review=yes")
        if not (rows := staff.locator("#result_list .field-attempt_number a")).count():
            break
        see(staff, _("Payment attempts"), None if met[1:] else f"{language}-list")
        rows.first.click()
        title = staff.locator(".obh-attention h2").first.inner_text()
        [reason] = [each for each in Reason if each.label == title]
        see(staff, _("What to do:"), f"{language}-{reason}")
        WHAT_TO_DO[reason](staff, demo, f"{language}-{reason}")
        message = staff.locator(".messagelist li")
        assert message.get_attribute("class") != "error", message.inner_text()
        met.append(reason)
    see(staff, _("Nothing needs review."))
    assert set(met) >= set(Reason) - {Reason.STRAY}  # The demo has none.


@pytest.mark.parametrize(("language", "amount"), [("en", "7,400,000"), ("fa", "۷۴۰ هزار تومان")])
def test_a_mellat_customer_who_never_came_back_is_found_by_amount_and_day(screens, language, amount):
    staff = screens[language]
    translation.activate(language)

    def search(term):
        staff.fill("#searchbar", term)
        with staff.expect_navigation():
            staff.press("#searchbar", "Enter")

    staff.goto(LIST)
    search("6037-99**-****-0000")
    assert not staff.locator("#result_list").count()
    see(staff, _("Payment attempts"), f"{language}-not-found")
    search(amount)
    day = staff.locator("#result_list .field-date").inner_text().split()[0]
    for end in ("from", "to"):
        staff.fill(f".obh-period [name={end}]", day)
    with staff.expect_navigation():
        press(staff, _("Show"))
    see(staff, _("Abandoned"), f"{language}-found")
    staff.click("#result_list .field-attempt_number a")
    see(staff, _("Tell the customer:"), f"{language}-never-came-back")
    assert not staff.locator("#content .obh-button").count()


def refund_all(staff):
    press(staff, _("Refund through the gateway"))
    confirm_all_that_is_left(staff, None)


def settle_from_the_panel(staff, demo, gateway, picture):
    """Do as the page says, knowing nothing else. Returns whether the panel has the refund."""
    press(staff, _("Settle the refund"))
    see(staff, _("The refund to look for under it"))
    amount = int(
        re.sub(r"\D", "", staff.locator(".obh-refund dd", has_text=re.compile("rials|ریال")).inner_text())
    )
    with staff.context.new_page() as panel:
        panel.goto(f"{demo.stand_in_url}/control/panel/{gateway}")
        for number in staff.locator(".obh-payment .obh-number").all_inner_texts():
            panel.fill("[name=q]", number)
            with panel.expect_navigation():
                panel.press("[name=q]", "Enter")
            assert panel.locator("#payments tr:has(td)").count() == 1, number
        refunds = panel.locator("#refunds tr:has(td)", has_text=f"{amount:,}").filter(has_not_text="Failed")
        is_made = refunds.count() == 1
        see(panel, f"{amount:,}", f"{picture}-panel")
    answer = "The gateway made this refund" if is_made else "The gateway did not make it"
    staff.get_by_label(_(answer)).check()
    confirm(staff, _("Settle the refund"), picture)
    return is_made


@pytest.mark.parametrize("gateway", [code for code, bank in BANKS.items() if bank.defines("refund")])
def test_lost_refunds_are_settled_from_the_page_and_the_gateways_panel(demo, page, screens, gateway):
    language = "fa" if gateway == "zibal" else "en"
    staff, order = screens[language], buy(page)
    translation.activate(language)
    check_out(page, gateway)
    pay_at_the_bank(page)
    paid, [attempt] = demo.kept(order), demo.attempts(order)
    staff.goto(f"{LIST}{attempt['id']}/change/")

    demo.fault("lost_request", on="refund", provider=gateway)
    refund_all(staff)
    # Staff may say that a refund was not made only after five minutes.
    sql = "UPDATE obh_django_refund SET created_at = datetime(created_at, '-6 minutes') WHERE attempt_id = ?"
    demo.rows(sql, attempt["id"])
    # On a slow machine the worker could otherwise look the refund up before staff have.
    sql = "UPDATE obh_django_paymentattempt SET check_at = datetime('now', '+1 hour') WHERE id = ?"
    demo.rows(sql, attempt["id"])
    assert not settle_from_the_panel(staff, demo, gateway, f"{gateway}-not-made")
    see(staff, _("Not made:"), f"{gateway}-failed")
    assert (demo.kept(order), demo.attempts(order)[0]["needs_review"]) == (paid, True)

    # The shop's own look-up is lost too, but at Iran Kish, whose refund begins with the same call.
    demo.fault(
        "lost_answer", provider=gateway, **{"on": "refund"} if gateway == "irankish" else {"times": None}
    )
    refund_all(staff)
    if gateway != "irankish":
        assert demo.attempts(order)[0]["needs_review"]
        assert settle_from_the_panel(staff, demo, gateway, f"{gateway}-made")
    see(staff, _("This money was returned to the customer. It does not pay the order."), f"{gateway}-done")
    assert (demo.kept(order), demo.attempts(order)[0]["needs_review"]) == (0, False)
    assert demo.rows(
        "SELECT status FROM obh_django_refund WHERE attempt_id = ? ORDER BY id", attempt["id"]
    ) == [
        ("failed",),
        ("succeeded",),
    ]


def test_part_of_a_payment_is_refunded_once_although_the_answer_is_lost(demo, page, screens):
    staff, order = screens["fa"], buy(page)
    translation.activate("fa")
    check_out(page, "mellat")
    pay_at_the_bank(page)
    paid, its_page = demo.kept(order), f"{LIST}{demo.attempts(order)[0]['id']}/change/"
    staff.goto(its_page)
    press(staff, _("Refund through the gateway"))
    staff.fill("[name=amount]", "۱۰٫۵")
    press(staff, _("Continue"))
    see(staff, _("Write whole rials, without a fraction, like 250,000."), "fa-refund-amount")
    staff.fill("[name=amount]", "۱۰٬۰۰۰")
    press(staff, _("Continue"))
    staff.fill("textarea[name=note]", "فنجان شکسته\nبود")
    press(staff, _("Change the amount"))
    staff.fill("input[type=text][name=amount]", "۱۰۰٬۰۰۰")
    press(staff, _("Continue"))
    assert staff.input_value("textarea[name=note]") == "فنجان شکسته\nبود"
    demo.fault("lost_answer", on="refund", provider="mellat")
    confirm(staff, staff.locator("[name=confirm]").inner_text(), "fa-refund")
    see(staff, _("A refund is unclear"), "fa-refund-lost")

    staff.go_back()
    see(staff, _("Refund pending: do not refund it again"))
    assert (staff.url, demo.kept(order)) == (demo.url + its_page, paid - 100_000)

    press(staff, _("Settle the refund"))
    staff.get_by_label(_("The gateway made this refund")).check()
    confirm(staff, _("Settle the refund"), "fa-refund-settle")
    see(staff, _("Partly refunded"), "fa-refund-done")
    assert demo.kept(order) == paid - 100_000
    assert demo.signals(demo.attempts(order)[0]["id"]).count("refunded") == 1
