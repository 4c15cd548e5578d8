"""Each guard, how to weaken it, and what must then fail: a short story of a model's, or a test by its name."""

from typing import NamedTuple

from tests.promises.model.banks import KEEPING
from tests.promises.model.processes import Stop


class Story(NamedTuple):
    gateway: str
    steps: list[tuple[str, dict]]
    #: What the model must say, as a regular expression.
    words: str


class Mutation:
    """Each edit is a place in the app, some text there, and what to put in its place."""

    def __init__(self, *edits, judge, needs_row_locks=False):
        self.edits, self.judge, self.needs_row_locks = edits, judge, needs_row_locks


def step(name, **arguments):
    return name, arguments


def never(place, condition):
    return place, condition, "False"


def always(place, condition):
    return place, condition, "True"


def without(place, statement):
    return place, statement, "pass"


PLAIN = {"stop": None, "fault": None}
SLOW = {"stop": Stop("call"), "fault": None}
PAY = step("finish_at_the_bank", index=0, deed="pay", returns=True)
PAY_UNSEEN = step("finish_at_the_bank", index=0, deed="pay", returns=False)
UNDERPAY = step("finish_at_the_bank", index=0, deed="underpay", returns=True)
CHECK_OUT = step("check_out", order="a")
CLOSE = step("staff_decide", index=0, decision="close")
FAIL_ONCE = step("receivers_fail", error=KeyError, times=1)
BOOKS_DIFFER = "books differ"

ANY_STATUS_MAY_CHANGE = never("models.attempt:become", "self.status in FINAL")


def two_tabs(starts_over=False, stop=None):
    return step(
        "use_two_tabs", deeds=("pay", "pay"), starts_over=starts_over, returns=True, stop=stop, fault=None
    )


def lost_answer(fault=None):
    return step("lose_the_answer_to_a_verify", stop=None, wait=1900, fault=fault)


def closed_claim(stop, wait=1900):
    return step("close_a_claim_whose_verify_is_slow", stop=Stop(stop), wait=wait, wakes=True, fault=None)


def shared_receipt(**trouble):
    return step("pay_for_one_order_and_show_the_receipt_to_another", paid_first=False, **trouble)


def refund(then, whole=False, objects=False, stop=None, fault=None):
    return step("pay_and_refund", objects=objects, whole=whole, then=then, stop=stop, fault=fault)


HOSTED = {
    "a slow answer cannot undo a quicker one": Mutation(
        always("services.hosted:record", "attempt.status not in FINAL"),
        ANY_STATUS_MAY_CHANGE,
        judge=Story("obh", [PAY], "fulfilled twice"),
    ),
    "an order has one paying attempt": Mutation(
        ("models.attempt:Meta", '["order_id", "pays_order"]', '["id", "pays_order"]'),
        never("services.staff:why_not_accept", "any(each.pays_order for each in others)"),
        judge=Story(
            "obh", [step("start_over_and_pay_in_both_tabs", order="a", staff_accept=True)], "two at once"
        ),
    ),
    "the stored bytes are sent": Mutation(
        ("services.hosted:ask", "bytes(attempt.request_body)", 'bytes(attempt.request_body) + b" "'),
        judge=Story("obh", [PAY], "other bytes"),
    ),
    "an answer from OBH must match": Mutation(
        ("services.hosted:_record_payment", "amount=(attempt.amount, payment.amount),", ""),
        judge=Story("obh", [UNDERPAY], "mismatched money"),
    ),
    "late hosted money goes to staff": Mutation(
        without("services.hosted:_complete", 'doubts[Reason.LATE] = ""'),
        judge=Story("obh", [CLOSE, PAY], "late or mismatched money"),
    ),
    "an abandoned hosted payment is watched": Mutation(
        ("models.attempt:watch", "timezone.now() + schedule.HOSTED_WATCH", "None"),
        judge=Story("obh", [CLOSE, PAY_UNSEEN], "money was lost"),
    ),
    "a held order cannot be paid": Mutation(
        never("models.attempt:blocker", "attempt.holds_order"),
        judge=Story(
            "obh", [UNDERPAY, step("check_out", order="a", amount=50_000, replace=True)], "held order"
        ),
    ),
    "a stale attempt cannot be paid": Mutation(
        never("models.attempt:is_payable", "timezone.now() >= self.pay_until"),
        judge=Story("obh", [step("time_passes", seconds=901, works=False)], "a stale URL"),
    ),
    "the next attempt is stored before a failure is announced": Mutation(
        (
            "services.checkout:_replace",
            "if blocker([latest]):",
            "if latest.status in FAILURES or blocker([latest]):",
        ),
        judge="test_a_checkout_announces_a_failure_after_opening_the_next_attempt",
    ),
}

THE_CLAIM = {
    "a change holds the lock of its attempt": Mutation(
        (
            "services.outbox:locked",
            "PaymentAttempt.current().select_for_update()",
            "PaymentAttempt.current()",
        ),
        judge="test_simultaneous_refunds_under_different_keys_never_exceed_the_payment",
        needs_row_locks=True,
    ),
    "a change begins with a write on SQLite": Mutation(
        without("services.transactions:writing", "PaymentAttempt.current().filter(pk=0).update(version=0)"),
        (
            "services.outbox:locked",
            "PaymentAttempt.current().select_for_update()",
            "PaymentAttempt.current()",
        ),
        judge="test_two_tabs_a_worker_and_a_replacing_checkout_charge_once",
    ),
    "a change begins by reading its sessions again": Mutation(
        without("models.attempt:refresh_from_db", 'vars(self).pop("sessions", None)'),
        judge=Story("zarinpal", [closed_claim("consent")], "without a claim"),
    ),
    "an attempt has one claim": Mutation(
        ("services.bank:decide", "if attempt.claim:", "if False:"),
        judge=Story("parsian", [two_tabs(stop=Stop("call"))], "without a claim"),
    ),
    "a second payment is not verified": Mutation(
        always("services.bank:decide", "session.keeps_money"),
        judge=Story("sepehr", [two_tabs()], "second payment was verified"),
    ),
    "a held order is not claimed": Mutation(
        always("services.bank:_can_pay_its_order", "not blocker([attempt, *attempt.other_attempts()])"),
        judge=Story("sadad", [closed_claim("answer")], "second payment was verified"),
    ),
    "only a claimed session is verified": Mutation(
        always("services.bank:_still_verifying", "session.state == SessionState.VERIFYING"),
        judge=Story("zarinpal", [closed_claim("consent")], "without a claim"),
    ),
    "a verify that had no answer stays counted": Mutation(
        always("services.bank:_note_unanswered", "not calls.was_sent(error)"),
        judge=Story("saman", [lost_answer()], BOOKS_DIFFER),
    ),
    "a verify that was never sent is uncounted": Mutation(
        never("services.bank:_note_unanswered", "not calls.was_sent(error)"),
        judge="test_the_shop_is_still_asked_after_a_verify_that_the_bank_turned_away",
    ),
    "a no after an unanswered verify keeps the claim": Mutation(
        ("services.bank:_release", "not isinstance(answer, Returned)", "isinstance(answer, Expired)"),
        judge=Story("sepehr", [lost_answer(fault="wrong key")], BOOKS_DIFFER),
    ),
    "too late after an unanswered verify keeps the claim": Mutation(
        (
            "services.bank:_release",
            "not isinstance(answer, Returned)",
            "not isinstance(answer, Returned | Expired)",
        ),
        judge=Story("saman", [lost_answer()], BOOKS_DIFFER),
    ),
    "a stale no does not end a newer claim": Mutation(
        never("services.bank:_release", "session.open_verifies and not isinstance(answer, Returned)"),
        judge="test_a_stale_no_does_not_end_the_claim_on_a_payment_that_was_made_meanwhile",
    ),
    "a repeated callback is heard": Mutation(
        (
            "services.bank:_hear",
            "if is_new := summary not in session.callbacks:",
            "if summary in session.callbacks:\n            return False\n        if is_new := True:",
        ),
        judge=Story("zibal", [step("cheat", deed="forge", fault=None), PAY], "good payment was not taken"),
    ),
    "a claimed attempt is not replaced": Mutation(
        never("services.checkout:prepare_payment", "(latest and _being_paid(latest))"),
        ("services.checkout:_replace", "or latest.claim", ""),
        judge=Story("pasargad", [two_tabs(starts_over=True, stop=Stop("call"))], "needs staff"),
    ),
    "a claimed attempt is not abandoned": Mutation(
        ("services.bank:_is_over", " or attempt.claim", ""),
        judge=Story("sepehr", [lost_answer(fault="wrong key")], "without a claim"),
    ),
    "a young claim cannot be closed": Mutation(
        never("services.staff:why_not_close", "timezone.now() < attempt.claimed_at + schedule.UNCLEAR_LIMIT"),
        judge=Story("irankish", [closed_claim("call", wait=20)], "a young claim"),
    ),
    "an unclear claim reaches staff": Mutation(
        without("services.jobs:_flag_what_is_overdue", "attempt.flag({reason: words})"),
        judge=Story("saman", [lost_answer()], "never reached staff"),
    ),
    "staff can close a claim that the worker keeps trying": Mutation(
        (
            "services.outbox:locked",
            "due = attempt.next_check()",
            "due = attempt.next_check(); attempt.version += 1",
        ),
        judge="test_the_workers_tries_at_an_unclear_claim_do_not_keep_staff_from_closing_it",
    ),
    "money taken after its claim was closed is recorded": Mutation(
        ("services.bank:_take", "in (SessionState.TAKEN, SessionState.STRAY)", "!= SessionState.VERIFYING"),
        judge="test_a_verify_that_lands_after_staff_closed_its_claim_goes_to_staff",
    ),
    "money taken after its claim was closed goes to staff": Mutation(
        without("services.bank:_doubts", 'doubts[Reason.LATE] = ""'),
        judge=Story("zibal", [closed_claim("answer")], "late money paid"),
    ),
    "no money is taken in the transaction of a caller": Mutation(
        never("services.bank:_verify_all", "in_transaction(write_alias())"),
        judge="test_no_money_is_taken_inside_a_transaction",
    ),
    "an attempt is verified only in its own environment": Mutation(
        never("services.calls:bank_of", "attempt.environment != account.environment()"),
        judge="test_a_live_claim_waits_while_the_shop_is_set_to_test",
    ),
    "a rollback is undone in memory too": Mutation(
        without("services.outbox:locked", "attempt.reload()"),
        judge="test_a_change_that_is_rolled_back_is_undone_in_memory_too",
    ),
    "an attempt is claimed only in its own environment": Mutation(
        always("services.bank:_can_pay_its_order", "attempt.environment == attempt.merchant.environment()"),
        judge="test_a_test_setting_never_reaches_the_bank_of_a_live_payment",
    ),
}

WHAT_THE_GATEWAY_SAYS = {
    "a receipt pays once": Mutation(
        never("services.bank:_doubts", "session.verified_receipt is None"),
        never("services.bank:_doubts", "paid.repeated"),
        judge=Story("saman", [shared_receipt(**SLOW)], "paid two orders"),
    ),
    "a receipt is unique": Mutation(
        ("models.session:Meta", '["verified_receipt", "bank"]', '["verified_receipt", "id"]'),
        judge=Story(
            "saman",
            [shared_receipt(stop=Stop("call"), fault=("lost_answer", 1, "verify"))],
            "paid two orders",
        ),
    ),
    "a repeat that nothing explains goes to staff": Mutation(
        never("services.bank:_doubts", "paid.repeated"),
        judge="test_already_verified_to_a_first_verify_goes_to_staff",
    ),
    "the amount must match": Mutation(
        ("services.bank:_doubts", "(attempt.amount, session.received_amount)", "(0, 0)"),
        judge=Story("saman", [step("cheat", deed="underpay", fault=None)], "another amount"),
    ),
    "the order number must match": Mutation(
        ("services.bank:_doubts", "(session.order_number, stated_number)", "(0, 0)"),
        judge=Story("digipay", [shared_receipt(**PLAIN)], "another order's money"),
    ),
    "payments at Mellat are settled": Mutation(
        ("providers.mellat:verify", 'self._call("bpSettleRequest", sale)[0]', '"0"'),
        judge=Story("mellat", [CHECK_OUT, PAY], "without money"),
    ),
    "an attempt keeps its account": Mutation(
        (
            "accounts:Account",
            "if self.own is None:\n            return conf.text(",
            'if self.own is None or "SADAD" in name:\n            return conf.text(',
        ),
        judge=Story("sadad", [step("check_out", order="a", account="branch"), PAY], "another account"),
    ),
    "money that would be kept anyway is verified": Mutation(
        never("services.bank:decide", "session.keeps_money"),
        judge=Story(KEEPING, [two_tabs()], BOOKS_DIFFER),
    ),
    "sessions that keep money are watched after their attempt has ended": Mutation(
        ("models.attempt:watch", "timezone.now() + schedule.SESSION_WATCH", "None"),
        judge=Story(
            KEEPING, [step("start_over_and_pay_the_old_tab", returns=False, pays_both=False)], BOOKS_DIFFER
        ),
    ),
    "a session that keeps money is watched after a no": Mutation(
        without("services.bank:_release", "attempt.watch()"),
        judge=Story(
            KEEPING, [step("forge_a_second_tabs_callback_and_pay_it_unseen", stop=Stop("call"))], BOOKS_DIFFER
        ),
    ),
    "the last inquiry of a watch must be answered": Mutation(
        ("services.jobs:_note_result", "days=1 if error else 0", "days=0"),
        judge=Story(
            KEEPING,
            [
                step("start_over_and_pay_the_old_tab", returns=False, pays_both=False),
                step("time_passes", seconds=3700, fault=("outage", 3, "any")),
            ],
            BOOKS_DIFFER,
        ),
    ),
}

SALES = {
    "a cancel ends only its own session": Mutation(
        ("services.bank:_has_no_tab_left", "all(", "any("),
        judge=Story(
            "mellat", [step("cancel_a_spare_tab", spare=0, pays_first=False, wait=0)], "another could pay"
        ),
    ),
    "another bank is no new attempt": Mutation(
        ("services.checkout", 'TERMS = ("is_direct",', 'TERMS = ("is_direct", "chosen_gateway",'),
        judge=Story(
            "sadad", [step("change_banks", pays=[0], cancels_the_other=False)], "change of bank cost"
        ),
    ),
    "a receiver gets the metadata that was paid for": Mutation(
        ("services.checkout", '"items", "metadata")', '"items")'),
        judge="test_a_receiver_gets_the_terms_that_were_paid_for",
    ),
    "a session of a bank that was left is not shown": Mutation(
        always("services.bank:_unshown_session", "session.bank == attempt.gateway"),
        judge="test_an_unshown_session_of_a_bank_that_the_customer_has_left_is_not_shown",
    ),
    "a page of a bank opens once": Mutation(
        always("services.bank:_unshown_session", "not session.shown_at"),
        always("services.bank:page_to_pay", "not session.shown_at"),
        judge="test_a_second_payment_waits_behind_a_claim_and_is_next",
    ),
    "a preview of a link uses up no page": Mutation(
        never("web.views:pay", 'request.method == "HEAD"'),
        judge="test_a_links_preview_opens_no_session",
    ),
    "the pay page has a turn of its own": Mutation(
        ("services.visits:pay", '"opening_at"', '"polled_at"'),
        judge="test_a_status_poll_does_not_keep_the_pay_page_from_the_bank",
    ),
    "a checkout that changes nothing takes no lock": Mutation(
        ("services.checkout:_resume", "if all(", "if False and all("),
        judge="test_a_checkout_that_changes_nothing_takes_no_lock",
    ),
    "nothing is claimed after a deadline": Mutation(
        never("services.bank:_can_pay_its_order", "timezone.now() >= attempt.expires_at"),
        judge=Story(
            "parsian",
            [step("hold_a_seat", pays="late, with no reload", works=False)],
            "after its deadline|late or second",
        ),
    ),
    "nobody is sent to pay after a deadline": Mutation(
        ("models.attempt:pay_until", ", self.expires_at", ""),
        ("models.attempt:give_up_at", ", self.expires_at", ""),
        judge=Story("parsian", [step("hold_a_seat", pays="late", works=False)], "sent to pay after"),
    ),
    "the shop is asked before a verify": Mutation(
        ("services.bank:_is_refused_by_the_shop", "outbox.ask_before_capture(attempt)", "None"),
        judge=Story(
            "snapppay", [step("change_an_order_that_is_being_paid", when="at the bank")], "had changed"
        ),
    ),
    "a refusal is void once a verify is open": Mutation(
        ("services.bank:_is_refused_by_the_shop", "if session.open_verifies:", "if False:"),
        judge=Story(
            "sadad",
            [step("change_an_order_that_is_being_paid", when="before the verify")],
            f"{BOOKS_DIFFER}|needs staff",
        ),
    ),
    "a bank that can be asked is asked": Mutation(
        ("services.bank:askable", "if attempt.claim:", "if True:"),
        judge=Story(
            "asanpardakht", [step("leave_a_payment_to_the_worker", stop="closes the tab")], "untaken"
        ),
    ),
    "a bank is asked before its attempt ends": Mutation(
        ("services.bank:advance", "unanswered = None", "unanswered = _end_if_over(attempt)"),
        judge="test_a_bank_that_can_be_asked_is_asked_before_the_attempt_is_abandoned",
    ),
    "silence at one bank stops no inquiry at another": Mutation(
        ("services.bank:advance", "unanswered = unanswered or error", "raise"),
        judge="test_silence_at_the_newer_bank_does_not_cost_the_payment_at_the_older",
    ),
    "failing inquiries stop no sale": Mutation(
        ("services.breaker", "[OPENING, VERIFYING]", "[OPENING, VERIFYING, ASKING]"),
        judge=Story(
            "zarinpal", [step("sell_at_a_bank_whose_inquiries_fail", wait=60)], "turned a customer away"
        ),
    ),
    "nobody is sent to a bank that cannot verify": Mutation(
        ("services.breaker", "[OPENING, VERIFYING]", "[OPENING]"),
        judge=Story(
            "mellat",
            [step("pay_at_a_bank_that_opens_but_cannot_verify", fault="outage", wait=20, mends=True)],
            "a customer was sent",
        ),
    ),
    "the breaker is written outside any transaction": Mutation(
        ("services.breaker:note_failure", "[write_alias()]", "[]"),
        judge="test_the_breaker_is_not_written_in_the_shops_transaction",
    ),
    "a verify that came too late is a lost sale": Mutation(
        ("services.bank:_release", "Loss.TOO_LATE if", "None if"),
        judge=Story(
            "sadad", [step("lose_three_sales", cause="too late", reloads=False)], "in silence|lost sales"
        ),
    ),
    "an unreadable callback is a lost sale": Mutation(
        without("services.bank:note_unreadable", "session.mark_lost(Loss.UNREADABLE)"),
        judge=Story(
            "parsian",
            [CHECK_OUT, PAY_UNSEEN, step("a_callback_comes_late_or_again", index=0, emptied=True)],
            "lost in silence",
        ),
    ),
    "health warns of lost sales": Mutation(
        ("services.monitoring:health", "losses.warnings()", "()"),
        judge=Story(
            "sepehr", [step("lose_three_sales", cause="too late", reloads=False)], "misses three lost sales"
        ),
    ),
}

SIGNALS_AND_THE_WORKER = {
    "stored signals are tried again": Mutation(
        ("services.outbox:deliver_again", "return _deliver(entry, waits=True)", "return False"),
        judge=Story("obh", [FAIL_ONCE, PAY], "a signal is stuck"),
    ),
    "a delivered signal is not delivered again": Mutation(
        ("services.outbox:_lock_undelivered", " and found.deliver_at", ""),
        judge=Story("obh", [FAIL_ONCE, PAY], "fulfilled twice"),
    ),
    "a receiver that broke its transaction has failed": Mutation(
        never("services.transactions:unbroken", "transaction.get_rollback(alias)"),
        judge="test_a_receiver_that_catches_a_failed_write_is_tried_again",
    ),
    "receivers are imported before a delivery": Mutation(
        without("services.outbox:_deliver", "_import_receivers()"),
        judge="test_a_urlconf_that_fails_once_does_not_double_its_receivers",
    ),
    "a try is counted before it is made": Mutation(
        ("services.outbox:deliver_again", "waiting.tries + 1", "waiting.tries"),
        judge="test_receivers_that_kill_the_process_reach_staff_and_block_no_other_order",
    ),
    "a signal that is being delivered is skipped": Mutation(
        ("services.outbox:_lock_undelivered", "skip_locked=can_skip", ""),
        judge="test_a_signal_that_is_being_delivered_is_skipped_and_only_a_refund_waits",
        needs_row_locks=True,
    ),
    "the worker soon takes over a claim": Mutation(
        ("models.schedule", "HEAD_START = timedelta(seconds=15)", "HEAD_START = timedelta(minutes=5)"),
        ("models.schedule", "PAYABLE_GAP = timedelta(seconds=50)", "PAYABLE_GAP = timedelta(minutes=5)"),
        judge=Story(
            "digipay", [step("leave_a_payment_to_the_worker", stop=Stop("call", dies=True))], "untaken"
        ),
    ),
    "a visitor never puts the worker off": Mutation(
        ("services.outbox:locked", "due and min(due, attempt.check_at or due)", "due"),
        judge="test_a_reloading_page_never_moves_the_workers_turn_later",
    ),
    "a pass runs inline in a test case": Mutation(
        ("services.worker:Worker", " or is_private", ""),
        judge="test_inside_a_test_case_all_runs_in_the_callers_thread",
    ),
    "a pass takes each row once": Mutation(
        ("services.worker:_due_by", "min(self.began, timezone.now())", "self.began"),
        judge="test_a_clock_that_steps_back_gives_each_row_one_turn",
    ),
    "health excuses only a signal that waits for a whole refund": Mutation(
        ("services.monitoring:backlog", 'F("attempt__refunded_sum") + F("attempt__refunding_sum")', "10**12"),
        judge="test_a_failing_signal_is_excused_only_while_it_waits_for_a_whole_refund",
    ),
    "an attempt that has ended is reported": Mutation(
        never("models.attempt:report", "self.is_reported"),
        judge=Story("zarinpal", [CHECK_OUT], "was reported as None"),
    ),
    "a report is sent once": Mutation(
        ("services.notices:send_report", "check_at=None, sent_at", "sent_at"),
        judge=Story("zarinpal", [CHECK_OUT, PAY], "a report was sent twice"),
    ),
}

REFUNDS = {
    "a key makes one refund": Mutation(
        ("services.refunds:refund_payment", "digest_of(key)", "None"),
        judge=Story("mellat", [refund("refund")], "one key"),
    ),
    "a key with another amount is refused": Mutation(
        without("services.refunds:refund_payment", "_require_a_true_repeat(earlier, amount)"),
        judge="test_a_key_with_another_amount_is_refused",
    ),
    "a refund that was never sent frees its key": Mutation(
        ("services.refunds:refund_payment", "frees_key=True", "frees_key=False"),
        judge="test_a_refund_that_was_never_sent_frees_its_key",
    ),
    "pending refunds count against the limit": Mutation(
        ("models.attempt:left_to_refund", " - self.refunding_sum", ""),
        judge=Story("mellat", [refund("refund", whole=True, **SLOW)], "more was refunded"),
    ),
    "a refund is never sent again": Mutation(
        ("services.refunds:refund_payment", "calls.call(", "calls.ask("),
        judge=Story("zibal", [refund("work", fault=("lost_answer", 1, "refund"))], "sent twice"),
    ),
    "a refund with no answer stays pending": Mutation(
        always("services.refunds:refund_payment", "not calls.was_sent(error)"),
        judge=Story("mellat", [refund("work", fault=("lost_answer", 1, "refund"))], "the shop denies"),
    ),
    "a refund has a fresh connection": Mutation(
        always("services.calls:call", 'method != "refund"'),
        judge="test_a_refund_goes_over_a_connection_of_its_own",
    ),
    "no refund is sent from a transaction": Mutation(
        without("services.refunds:refund_payment", 'refuse_in_any_transaction("refund_payment")'),
        judge="test_no_refund_is_sent_from_a_transaction",
    ),
    "a refund ends once": Mutation(
        ("services.refunds:_record", "refund.status == RefundStatus.PENDING and is_made", "is_made"),
        judge=Story("saman", [refund("work", stop=Stop("answer"))], "counted twice|came twice"),
    ),
    "a refund in flight cannot be called failed": Mutation(
        ("services.refunds:settle_refund", "why_not_settle(current, succeeded=succeeded)", "None"),
        judge=Story("mellat", [refund("settle", **SLOW)], "the shop denies"),
    ),
    "a refund outlives its process": Mutation(
        ("models.attempt:next_check", "self.pending_refunds()", "()"),
        judge=Story("parsian", [refund("work", stop=Stop("call", dies=True))], "never reached staff"),
    ),
    "money that is being refunded cannot be accepted": Mutation(
        never("services.staff:why_not_accept", "attempt.refunding_sum"),
        judge=Story("mellat", [refund("accept", objects=True, **SLOW)], "being refunded"),
    ),
    "a pending whole refund holds the goods back": Mutation(
        never("services.outbox:_deliver", "attempt.is_being_refunded()"),
        judge="test_an_order_is_not_fulfilled_while_its_whole_refund_is_pending",
    ),
    "a whole refund drops an undelivered signal": Mutation(
        without("services.refunds:_succeed", "outbox.drop_completion(attempt)"),
        judge="test_a_refund_drops_the_undelivered_signal_and_frees_the_order",
    ),
}

MUTATIONS = HOSTED | THE_CLAIM | WHAT_THE_GATEWAY_SAYS | SALES | SIGNALS_AND_THE_WORKER | REFUNDS
