"""What must hold between the shop's records and the banks' own books."""

from collections import Counter, defaultdict
from itertools import zip_longest

from obh_django.models import BankSession, Refund
from tests.helpers import attempts
from tests.model.frame import Model

TAKEN = ("taken", "stray")


def sessions():
    return BankSession.current().select_related("attempt")


def is_unstated(session):
    """Sadad's answer to a repeated verify has no amount, so the one that the shop signed is recorded."""
    return (session.bank, session.code) == ("sadad", "100")


class Books(Model):
    def __init__(self, obh, clock, troubles, seed):
        super().__init__(obh, clock, troubles, seed)
        #: Tokens under a stated limit: staff closed the claim, or Digipay's tracking code went to another order.
        self.excused = set()
        self.abandoned, self.accepted, self.keyed_amounts = set(), set(), defaultdict(set)
        #: A worker that stops after sending a report cannot know that it arrived.
        self.spare_reports = 0
        #: Whether a slow process has run since the last check.
        self.has_raced = False
        self.verified_unclaimed = False

    def watch(self, send, call):
        """Wraps `calls.send`, through which every call to a bank goes."""
        if call.func.__name__ == "take":
            session = sessions().get(order_number=call.args[0].order_number)
            self.verified_unclaimed |= session.state != "claimed"
        return send(call)

    def payment_of(self, session):
        """The payment that a verify of this session takes. Digipay goes by the tracking code alone."""
        bank = self.obh.banks[session.bank]
        if session.bank == "digipay":
            return bank.by_receipt(session.attempt.account, session.reference_number)
        return bank.by_token(session.token)

    def is_paid_or_held(self, order):
        return attempts().for_order(order).filter(status="completed", refunded_at=None).exists()

    def with_sound_money(self, **filters):
        """Staff look in the bank's panel, and leave alone what a receipt only seems to have paid."""
        taken = sessions().filter(state="taken", attempt__in=attempts().filter(refunded_at=None, **filters))
        return [
            each.attempt
            for each in taken
            if self.payment_of(each).token == each.token and "replayed" not in each.attempt.review_reasons
        ]

    def is_in_the_banks_panel(self, refund):
        payment = self.payment_of(sessions().get(attempt=refund.attempt_id, state="taken"))
        return refund.amount in [each.amount for each in payment.refunds]

    def check(self):
        before, everyone = dict(self.statuses), list(sessions())
        assert not self.verified_unclaimed, "a session was verified without a claim"
        rows = super().check()
        for row in rows:
            own = [each for each in everyone if each.attempt_id == row.pk]
            self.check_attempt(row, own, has_moved=before.get(row.pk) != row.status)
        self.check_charges(everyone)
        self.check_refunds(everyone)
        self.has_raced = False

    def check_attempt(self, row, own, has_moved):
        claims = sum(each.state == "claimed" for each in own)
        assert claims == bool(row.claimed_at), "a claim does not have exactly one session"
        assert not claims or row.status == "pending", "an attempt that has ended has a claim"
        if has_moved and row.status in ("failed", "cancelled") and not self.has_raced:
            newest = [each for each in own if each.shown_at][-1]
            assert newest.state != "open", "an older tab failed the attempt"
        if {"late", "duplicate", "stray"} & row.review_reasons.keys():
            theirs = {each.token for each in sessions().filter(attempt__order_id=row.order_id)}
            assert theirs & self.excused, "a late or second payment needs staff"
        if row.status == "abandoned":
            self.abandoned.add(row.pk)
        if row.pays_order:
            assert row.pk not in self.abandoned - self.accepted, "late money paid an order"
            [session] = [each for each in own if each.state == "taken"]
            payment = self.obh.banks[session.bank].payments[session.token]
            assert payment.state == "kept", "an order was paid without money"
            assert payment.merchant == row.account, "another account has the money"
            is_excused = row.pk in self.accepted or is_unstated(session)
            assert payment.amount == row.amount or is_excused, "another amount paid an order"

    def check_charges(self, everyone):
        charges = Counter()
        for session in everyone:
            payment = self.obh.banks[session.bank].by_token(session.token)
            is_returned = session.state == "taken" and session.attempt.refunded_at
            if payment and payment.state == "kept" and not is_returned and payment.token not in self.excused:
                charges[session.attempt.order_id] += 1
        assert max(charges.values(), default=0) <= 1, "an order was charged twice"

    def check_refunds(self, everyone):
        refunds = list(Refund.current())
        # Digipay does nothing with a call whose login it refuses. That one is repeated after a new login.
        kinds = [call.kind for call in self.obh.calls[1:]]
        heeded = [call for call, then in zip_longest(self.obh.calls, kinds) if then != "login"]
        sent = Counter(call.target for call in heeded if call.kind == "refund")
        for session in everyone:
            own = [each for each in refunds if each.attempt_id == session.attempt_id]
            if session.state != "taken" or not own:
                continue
            attempt, payment = session.attempt, self.payment_of(session)
            standing = [each for each in own if each.status != "failed"]
            made = Counter(each.amount for each in payment.refunds)
            assert sent[payment.token] <= sum(bool(e.order_number) for e in own), "a refund was sent twice"
            assert made <= Counter(each.amount for each in standing), (
                "the bank made a refund that the shop denies"
            )
            assert sum(each.amount for each in standing) <= attempt.received_amount, (
                "more was refunded than received"
            )
            assert len(made.keys() & self.keyed_amounts[attempt.pk]) <= 1, "one key made two refunds"
            done = sum(each.amount for each in own if each.status == "succeeded")
            assert attempt.refunded_amount == done, "a refund was counted twice"

    def come_to_rest(self):
        super().come_to_rest()
        self.check()
        heard, refunds = (
            self.heard(),
            list(Refund.current().filter(status="succeeded").select_related("attempt")),
        )
        for refund in refunds:
            assert heard["refund", refund.attempt.order_id, refund.pk] == 1, "a refund had no signal"

        booked, on_record = Counter(), set()
        for session in sessions().filter(state__in=TAKEN):
            attempt = session.attempt
            is_fulfilled = attempt.pays_order and heard["completed", attempt.order_id, attempt.number]
            assert is_fulfilled or attempt.needs_review or attempt.refunded_at, "money was lost"
            if session.verified_receipt or "replayed" not in attempt.review_reasons:
                sent = [e.amount for e in refunds if e.attempt_id == attempt.pk and e.order_number]
                amount = self.payment_of(session).amount if is_unstated(session) else session.received_amount
                booked[session.bank] += amount - sum(sent) * (session.state == "taken")
                on_record.add(self.payment_of(session).token)
        for session in sessions().filter(state="closed", token__in=self.excused):
            payment = self.payment_of(session)
            if payment and payment.state == "kept" and payment.token not in on_record:
                booked[session.bank] += payment.amount
                on_record.add(payment.token)
        for name, bank in self.obh.banks.items():
            assert bank.kept() == booked[name], "a bank's books differ from the shop's"
        self.check_reports(heard)

    def check_reports(self, heard):
        reports = self.obh.server.reports
        for row in {session.attempt for session in sessions().exclude(token="")}:
            is_fulfilled = heard["completed", row.order_id, row.number]
            if heard["abandoned", row.order_id, row.number]:
                expected = "expired"
            elif row.status == "completed":
                expected = "completed" if is_fulfilled else "cancelled" if row.refunded_at else None
            else:
                expected = row.status
            told = reports.get(row.reference, {}).get("status")
            assert told == expected, f"an attempt that is {row.status} was reported as {told}"
            assert "report_refused" not in row.review_reasons, "OBH refused a report"
        answered = [call.body for call in self.obh.calls if call.kind == "report" and not call.fault]
        assert len(answered) <= len(reports) + self.spare_reports, "a report was sent twice"
