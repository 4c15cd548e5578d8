"""Shows that the models can fail: each guard is weakened in turn, and a story must notice, in the expected words.

A mutation names the steps that lead to its guard. Their arguments are drawn at random, but for those that it gives.
The story that notices must then pass with the guard back in place.
"""

import re
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import timedelta
from pkgutil import resolve_name
from unittest import mock

import pytest
from django.db import connections
from django.db.models import F

from obh_django.models import BankSession, HistoryEntry, PaymentAttempt
from obh_django.models.session import Move
from tests.helpers import attempts, commits
from tests.promises.model import MODELS, frame
from tests.promises.model.banks import KEEPING
from tests.promises.model.processes import Stop

pytestmark = [commits, pytest.mark.mutation]
MOST_STORIES = 6


def replaced(name, value):
    """`name` is a module of the app, a colon, and a name in it. It is an error if there is no such thing."""
    module, _, inner = name.partition(":")
    owner, _, attribute = inner.rpartition(".")
    return mock.patch.object(resolve_name(f"obh_django.{module}:{owner}"), attribute, value)


def returning(name, value):
    return replaced(name, lambda *args, **kwargs: value)


@contextmanager
def wrapped(name, weakened):
    """`weakened` is given the real function, and then its arguments."""
    real = resolve_name(f"obh_django.{name}")
    with replaced(name, lambda *args, **kwargs: weakened(real, *args, **kwargs)):
        yield


def without_key(name, key):
    return wrapped(name, lambda real, *a, **k: {n: v for n, v in real(*a, **k).items() if n != key})


def despite_open_verifies(transition):
    name = f"models:BankSession.{transition}"
    return wrapped(name, lambda real, *args: replace(real(*args), needs_no_open_verify=False))


@contextmanager
def without_constraint(name):
    [constraint] = [each for each in PaymentAttempt._meta.constraints if each.name == name]
    others = [each for each in PaymentAttempt._meta.constraints if each is not constraint]
    connection = connections[attempts().db]
    with mock.patch.object(PaymentAttempt._meta, "constraints", others), connection.schema_editor() as editor:
        editor.remove_constraint(PaymentAttempt, constraint)
    try:
        yield
    finally:
        frame.forget_everything()
        with connection.schema_editor() as editor:
            editor.add_constraint(PaymentAttempt, constraint)


def under_the_same_version(consequences, attempt, *args, **kwargs):
    return consequences(attempt, *args, **kwargs) | {"version": attempt.version}


def delivered_or_not(entry):
    return HistoryEntry.current().alias(due=F("deliver_at")).filter(pk=entry.pk)


def counting_whatever_the_state(count_verify, session):
    return count_verify(BankSession.current().get(pk=session.pk))


def by_the_oldest_session(end_if_over, attempt, origin):
    attempt.sessions = attempt.sessions[::-1]
    end_if_over(attempt, origin)
    attempt.reload()


def without_settling(call, mellat, operation, *args):
    return ("0", "") if operation == "bpSettleRequest" else call(mellat, operation, *args)


def with_two_tries(retrying, calls, one_try):
    calls.budget = replace(calls.budget, tries=2)
    return retrying(calls, one_try)


def never_due(store, refund, *args):
    store(refund, *args)
    refund.write(check_at=None)


def step(name, **given):
    return name, given


PAY = step("finish_at_the_bank", deed="pay", returns=True)
FAIL_ONCE = step("receivers_fail", error=KeyError, times=1)
PLAIN = {"stop": None, "fault": None}
SLOW = {"stop": Stop("call"), "fault": None}
BANK_PAYMENT = [step("check_out", named=True, **PLAIN), (PAY[0], PAY[1] | PLAIN)]
TWO_PAID_TABS = {"deeds": ("pay", "pay"), "starts_over": 0, "returns": True}
BOOKS_DIFFER = "books differ"

#: What is weakened, the gateway, the steps, and what the model must say.
MUTATIONS = {
    # Hosted OBH.
    "a slow answer cannot undo a quicker one": (
        [wrapped("models:PaymentAttempt._consequences", under_the_same_version)],
        *("obh", [PAY], "fulfilled twice"),
    ),
    "an order has one paying attempt": (
        [without_constraint("obh_one_pays")],
        *("obh", [step("start_over_and_pay_in_both_tabs", staff_accept=True)], "two at once"),
    ),
    "stored signals are tried again": (
        [returning("services.outbox:lease", False)],
        *("obh", [FAIL_ONCE, PAY], "a signal is stuck"),
    ),
    "a delivered signal is not delivered again": (
        [replaced("services.outbox:_still_waiting", delivered_or_not)],
        *("obh", [FAIL_ONCE, PAY], "fulfilled twice"),
    ),
    "the stored bytes are sent": (
        [wrapped("providers.obh:Hosted.create", lambda real, obh, key, body: real(obh, key, body + b" "))],
        *("obh", [PAY], "other bytes"),
    ),
    "OBH's answer must match": (
        [returning("services.results:differences", "")],
        *("obh", [step("finish_at_the_bank", deed="underpay")], "mismatched money"),
    ),
    "late hosted money goes to staff": (
        [without_key("services.hosted:_doubts", "late")],
        *("obh", [step("staff_decide", decision="close"), PAY], "late or mismatched money"),
    ),
    "an abandoned hosted payment is watched": (
        [replaced("models.schedule:FIRST_WATCH", timedelta(days=9))],
        "obh",
        [step("staff_decide", decision="close"), step("finish_at_the_bank", deed="pay", returns=False)],
        "money was lost",
    ),
    "a held order cannot be paid": (
        [replaced("models:PaymentAttempt.holds_order", False)],
        "obh",
        [step("finish_at_the_bank", deed="underpay", returns=True), step("check_out", order="a")],
        "paid or held order",
    ),
    "a stale attempt cannot be paid": (
        [replaced("models:PaymentAttempt.is_fresh", True)],
        *("obh", [step("time_passes", seconds=901, works=False)], "a stale URL"),
    ),
    # The claim.
    "a claim is a compare-and-set": (
        [
            wrapped("models:PaymentAttempt._consequences", under_the_same_version),
            without_constraint("obh_claim_is_open"),
        ],
        *("mellat", [step("use_two_tabs", **TWO_PAID_TABS, stop=Stop("write"))], "claim|twice"),
    ),
    "an attempt has one claim": (
        [replaced("models:BankSession.queue", BankSession.claim)],
        *("parsian", [step("use_two_tabs", **TWO_PAID_TABS, **SLOW)], "exactly one session|twice"),
    ),
    "a second payment is not verified": (
        [replaced("models:BankSession.set_aside", lambda session, **heard: Move(session, "surplus", heard))],
        *("sepehr", [step("use_two_tabs", **TWO_PAID_TABS, **PLAIN)], "second payment was verified"),
    ),
    "a held order is not claimed": (
        [returning("services.bank.capture:_can_pay_its_order", True)],
        "sadad",
        [step("close_a_claim_whose_verify_is_slow", stop=Stop("answer"), wait=1900, wakes=True)],
        "second payment was verified",
    ),
    "only a claimed session is verified": (
        [wrapped("models:BankSession.count_verify", counting_whatever_the_state)],
        "zarinpal",
        [step("close_a_claim_whose_verify_is_slow", stop=Stop("consent"), wait=1900)],
        "without a claim",
    ),
    "a verify that had no answer stays counted": (
        [
            returning("models:BankSession.count_verify", True),
            returning("models:BankSession.uncount_verify", None),
        ],
        *("saman", [step("lose_the_answer_to_a_verify", stop=None, wait=1900)], BOOKS_DIFFER),
    ),
    "a no after an unanswered verify keeps the claim": (
        [despite_open_verifies("deny")],
        *("sepehr", [step("lose_the_answer_to_a_verify", stop=None, fault="wrong key")], BOOKS_DIFFER),
    ),
    "too late after an unanswered verify keeps the claim": (
        [despite_open_verifies("expire")],
        *("saman", [step("lose_the_answer_to_a_verify", stop=None, wait=1900)], BOOKS_DIFFER),
    ),
    "a claimed attempt is not replaced": (
        [returning("services.checkout:_being_paid", None), without_constraint("obh_claim_is_open")],
        "pasargad",
        [step("use_two_tabs", deeds=("pay", "pay"), starts_over=1, **SLOW)],
        "has ended has a claim",
    ),
    "a claimed attempt is not abandoned": (
        [replaced("services.bank:IN_CAPTURE", ()), without_constraint("obh_claim_is_open")],
        "sepehr",
        [step("lose_the_answer_to_a_verify", stop=None, wait=1900, fault="wrong key")],
        "has ended has a claim",
    ),
    "a young claim cannot be closed": (
        [returning("services.review:why_not_close", None)],
        *("irankish", [step("close_a_claim_whose_verify_is_slow", wait=20)], "a young claim"),
    ),
    "an unclear claim reaches staff": (
        [returning("services.bank.capture:_flag_if_overdue", None)],
        *("saman", [step("lose_the_answer_to_a_verify", stop=None, wait=1900)], "never reached staff"),
    ),
    "money taken after its claim was closed goes to staff": (
        [without_key("services.bank.capture:_doubts", "late")],
        "zibal",
        [step("close_a_claim_whose_verify_is_slow", stop=Stop("answer"), wait=1900, wakes=True)],
        "late money paid",
    ),
    "the worker soon takes over a claim": (
        [replaced("models.schedule:CLAIM_LEASE", timedelta(minutes=5))],
        *("digipay", [step("leave_a_payment_to_the_worker", stop=Stop("call", dies=True))], "untaken"),
    ),
    "a bank that can be asked is asked": (
        [returning("services.bank.inquiries:askable", [])],
        *("asanpardakht", [step("leave_a_payment_to_the_worker", stop="closes the tab")], "untaken"),
    ),
    "only the newest session fails an attempt": (
        [wrapped("services.bank:_end_if_over", by_the_oldest_session)],
        *("mellat", [step("use_two_tabs", deeds=("cancel", "pay"), **PLAIN)], "an older tab"),
    ),
    # What the bank says.
    "a receipt pays once": (
        [without_key("services.bank.capture:_doubts", "replayed")],
        "saman",
        [step("pay_for_one_order_and_show_the_receipt_to_another", paid_first=False, **SLOW)],
        "paid two orders",
    ),
    "the amount must match": (
        [wrapped("services.results:differences", lambda real, amount, **others: real(**others))],
        *("saman", [step("cheat", deed="underpay")], "another amount"),
    ),
    "the order number must match": (
        [wrapped("services.results:differences", lambda real, order_number, **others: real(**others))],
        "digipay",
        [step("pay_for_one_order_and_show_the_receipt_to_another", paid_first=False, **PLAIN)],
        "another order's money",
    ),
    "Mellat's payments are settled": (
        [wrapped("providers.mellat:Mellat._call", without_settling)],
        *("mellat", BANK_PAYMENT, "without money"),
    ),
    "an attempt keeps its account": (
        [
            wrapped(
                "accounts:Account.text",
                lambda real, account, name: real(account if "SADAD" not in name else type(account)(), name),
            )
        ],
        "sadad",
        [step("check_out", named=True, account="branch", **PLAIN), BANK_PAYMENT[1]],
        "another account",
    ),
    # A gateway that keeps unverified money.
    "money that would be kept anyway is verified": (
        [replaced("models:BankSession.set_aside", lambda session, **heard: Move(session, "refused", heard))],
        *(KEEPING, [step("use_two_tabs", **TWO_PAID_TABS, **PLAIN)], BOOKS_DIFFER),
    ),
    "its sessions are watched after their attempt has ended": (
        [replaced("models:BankSession.is_watched", False)],
        *(KEEPING, [step("start_over_and_pay_the_old_tab", returns=False)], BOOKS_DIFFER),
    ),
    # Orders that change.
    "the shop is asked before a verify": (
        [returning("services.outbox:ask_before_capture", None)],
        *("snapppay", [step("change_an_order_that_is_being_paid", when="at the bank")], "had changed"),
    ),
    "a refusal is ignored once a verify is open": (
        [despite_open_verifies("refuse")],
        "sadad",
        [step("change_an_order_that_is_being_paid", when="before the verify")],
        f"{BOOKS_DIFFER}|cannot become",
    ),
    # Lost sales.
    "nobody is sent to a bank that cannot verify": (
        [replaced("services.calling:Condition.verify_error", None)],
        *("mellat", [step("pay_at_a_bank_that_opens_but_cannot_verify")], "a customer was sent"),
    ),
    "a verify that came too late is a lost sale": (
        [
            wrapped(
                "models:BankSession._ending", lambda real, session, answer, loss: real(session, answer, None)
            )
        ],
        *("sadad", [step("lose_three_sales", cause="too late")], "lost in silence|lost sales"),
    ),
    "an unreadable callback is a lost sale": (
        [returning("services.bank.callbacks:note_unreadable", None)],
        "parsian",
        [
            BANK_PAYMENT[0],
            step("finish_at_the_bank", deed="pay", returns=False),
            step("a_callback_comes_late_or_again", emptied=True, **PLAIN),
        ],
        "lost in silence",
    ),
    "health() warns of lost sales": (
        [returning("services.worker.losses:warnings", [])],
        *("sepehr", [step("lose_three_sales")], "misses three lost sales"),
    ),
    # Refunds.
    "a key makes one refund": (
        [returning("services.refunds:digest_of", None)],
        *("mellat", [step("pay_and_refund", whole=False, then="refund", **PLAIN)], "one key"),
    ),
    "pending refunds count against the limit": (
        [replaced("models.balance:left", lambda attempt: attempt.received_amount - attempt.refunded_amount)],
        *("mellat", [step("pay_and_refund", whole=True, then="refund", **SLOW)], "more was refunded"),
    ),
    "a refund is never sent again": (
        [wrapped("services.calling:Round.retrying", with_two_tries)],
        *("zibal", [step("pay_and_refund", stop=None, fault=("lost_answer", 1, "refund"))], "sent twice"),
    ),
    "a refund ends once": (
        [returning("models:Refund.reload_own_columns", None)],
        "digipay",
        [step("pay_and_refund", whole=False, then="work", stop=Stop("answer"), fault=None)],
        "counted twice|came twice",
    ),
    "a refund in flight cannot be called failed": (
        [returning("services.refunds:why_not_settle", None)],
        *("mellat", [step("pay_and_refund", then="settle", **SLOW)], "the shop denies"),
    ),
    "a refund outlives its process": (
        [wrapped("services.refunds:_store", never_due)],
        *(
            "parsian",
            [step("pay_and_refund", then="work", stop=Stop("call", dies=True))],
            "never reached staff",
        ),
    ),
    "money that is being refunded cannot be accepted": (
        [returning("services.review:why_not_accept", None)],
        *("mellat", [step("pay_and_refund", objects=True, then="accept", **SLOW)], "being refunded"),
    ),
    # Reports.
    "an attempt that has ended is reported": (
        [returning("models.rules:report_status", None)],
        *("zarinpal", BANK_PAYMENT[:1], "was reported as None"),
    ),
    "a report is sent once": (
        [returning("models:Report.write", None)],
        *("zarinpal", BANK_PAYMENT, "a report was sent twice"),
    ),
}


@pytest.mark.parametrize("guard", MUTATIONS)
def test_the_model_notices_a_weakened_guard(guard, clock):
    weakenings, gateway, steps, words = MUTATIONS[guard]
    model, other_errors = MODELS[gateway], set()
    with ExitStack() as stack:
        for weakening in weakenings:
            stack.enter_context(weakening)
        for seed in range(MOST_STORIES):
            drawn = frame.story(model, gateway, seed, only=[getattr(model, name) for name, _ in steps])
            story = [
                (name, arguments | given) for (name, given), (_, arguments) in zip(steps, drawn, strict=True)
            ]
            error = frame.play(model, gateway, seed, clock, story)
            if error and re.search(words, str(error)):
                break
            other_errors |= {repr(error)} if error else set()
        else:
            pytest.fail(f"No story said {words!r}. Other errors: {other_errors}")
    assert frame.play(model, gateway, seed, clock, story) is None
