"""What must hold between the shop's records and the banks' own books."""

from collections import Counter, defaultdict
from datetime import timedelta
from itertools import zip_longest

from django.utils import timezone

from obh_django.models import BankSession, Refund
from tests.helpers import attempts
from tests.promises.model.frame import Model

#: Their verify takes whichever payment has the receipt that it is given.
BY_RECEIPT_ALONE = ("digipay", "saman")
#: Their answer to a repeated verify has this code and no amount, so the amount that the shop asked for is recorded.
SILENT_REPEATS = {"sadad": "100", "zibal": "201"}
#: Twice the usual checkout window.
LIFETIME = timedelta(minutes=30)
REPORTED = ("zarinpal", "sadad", "mellat", "digipay")


def sessions():
    return BankSession.current().select_related("attempt")


def has_the_claim(session):
    return session.attempt.claim == session.pk


def is_past_its_deadline(attempt, moment):
    return bool(attempt.expires_at and moment and moment > attempt.expires_at)


def is_unstated(session):
    return SILENT_REPEATS.get(session.bank) == session.code


class Books(Model):
    def begin(self):
        super().begin()
        # These hold tokens.
        #: Under a stated limit: staff closed the claim, or the receipt was shown to another order.
        self.excused = set()
        #: Its own callback reached the shop, whole or emptied, while it could pay its order.
        self.offered = set()
        #: A callback came that the bank had not given.
        self.falsified = set()
        #: Its order changed before anything had been done about its money.
        self.unwanted = set()
        self.verified = []
        # These hold the ids of attempts.
        self.abandoned, self.accepted, self.dismissed, self.outdated = set(), set(), set(), set()
        self.keyed_amounts = defaultdict(set)
        #: A worker that stops after sending a report cannot know that it arrived.
        self.spare_reports = 0
        #: Whether a slow process has run since the last check.
        self.has_raced = False
        #: Seen inside the app's own calls, where an assertion would be taken for a provider's fault.
        self.offences = []

    def watched(self, verify):
        def watch(provider, purchase):
            session = sessions().get(order_number=purchase.order_number)
            self.verified.append(purchase.token)
            if not self.own_payment(session).keeps_unverified:
                if not has_the_claim(session):
                    self.offences.append("a session was verified without a claim")
                if purchase.token in self.unwanted:
                    self.offences.append("money was taken for an order that had changed")
            return verify(provider, purchase)

        return watch

    def own_payment(self, session):
        return self.obh.banks[session.bank].by_token(session.whole_token)

    def payment_of(self, session):
        """The payment that a verify of this session takes."""
        if session.bank in BY_RECEIPT_ALONE:
            return self.obh.banks[session.bank].by_receipt(session.attempt.account, session.receipt)
        return self.own_payment(session)

    def is_paid_or_held(self, order):
        return any(
            (row.status == "completed" and not row.refunded_at) or "stray" in row.review_reasons
            for row in attempts().for_order(order)
        )

    def with_sound_money(self, **filters):
        """Staff look in the bank's panel, and leave alone what a receipt only seems to have paid."""
        taken = sessions().filter(state="taken", attempt__in=attempts().filter(refunded_at=None, **filters))
        return [
            each.attempt
            for each in taken
            if self.payment_of(each) is self.own_payment(each)
            and "replayed" not in each.attempt.review_reasons
        ]

    def is_in_the_banks_panel(self, refund):
        payment = self.payment_of(sessions().get(attempt=refund.attempt_id, state="taken"))
        return refund.amount in [each.amount for each in payment.refunds]

    def check(self):
        before, everyone = dict(self.statuses), list(sessions())
        assert not self.offences, self.offences[0]
        for row in super().check():
            own = [each for each in everyone if each.attempt_id == row.pk]
            self.check_attempt(row, own, has_moved=before.get(row.pk) != row.status)
        self.check_charges(everyone)
        self.check_refunds(everyone)
        self.has_raced = False

    def check_attempt(self, row, own, has_moved):
        claims = sum(
            each.state == "verifying" and (has_the_claim(each) or not self.own_payment(each).keeps_unverified)
            for each in own
        )
        assert claims == bool(row.claimed_at), "a claim does not have exactly one session"
        assert not claims or row.status == "pending", "an attempt that has ended has a claim"
        if has_moved and row.status in ("failed", "cancelled") and not self.has_raced:
            is_in_time = timezone.now() < (row.expires_at or row.created_at + LIFETIME)
            can_be_paid = is_in_time and any(each.shown_at and each.state == "open" for each in own)
            assert not can_be_paid or row.pk in self.outdated, (
                "one tab failed an attempt that another could pay"
            )
        assert not is_past_its_deadline(row, row.claimed_at), "money was claimed after the deadline"
        if {"late", "duplicate", "stray"} & row.review_reasons.keys():
            theirs = map(self.own_payment, sessions().filter(attempt__order_id=row.order_id))
            is_unavoidable = any(each.token in self.excused or each.keeps_unverified for each in theirs)
            assert is_unavoidable, "a late or second payment needs staff"
        if row.status == "abandoned":
            self.abandoned.add(row.pk)
        if row.pays_order:
            assert row.pk not in self.abandoned - self.accepted, "late money paid an order"
            [session] = [each for each in own if each.state == "taken"]
            payment = self.payment_of(session)
            assert payment, "an order was paid without money"
            assert payment.state == "kept" or payment.refunded, "an order was paid without money"
            # Nothing that Saman says ties a receipt to an order.
            is_its_own = payment is self.own_payment(session) or session.bank == "saman"
            assert is_its_own, "another order's money paid an order"
            assert payment.merchant == row.account, "another account has the money"
            is_excused = row.pk in self.accepted or is_unstated(session)
            assert payment.amount == row.amount or is_excused, "another amount paid an order"

    def check_charges(self, everyone):
        charges, uses = Counter(), Counter()
        for session in everyone:
            payment, is_taken = self.own_payment(session), session.state == "taken"
            is_ours_to_stop = not payment.keeps_unverified and payment.token not in self.excused
            if payment.is_kept and is_ours_to_stop and not (is_taken and session.attempt.refunded_at):
                charges[session.attempt.order_id] += 1
            if is_taken and session.attempt.pays_order:
                uses[self.payment_of(session).token] += 1
        assert max(charges.values(), default=0) <= 1, "an order was charged twice"
        assert max(uses.values(), default=0) <= 1, "one payment paid two orders"

    def check_refunds(self, everyone):
        refunds = list(Refund.current())
        # A bank does nothing with a call whose login it refuses. That one is repeated after a new login.
        kinds = [call.kind for call in self.obh.calls[1:]]
        heeded = [call for call, then in zip_longest(self.obh.calls, kinds) if then != "login"]
        sent = Counter(call.target for call in heeded if call.kind == "refund")
        for session in everyone:
            own = [each for each in refunds if each.attempt_id == session.attempt_id]
            if session.state != "taken" or not own:
                continue
            attempt, payment = session.attempt, self.payment_of(session)
            standing = [each.amount for each in own if each.status != "failed"]
            made = Counter(each.amount for each in payment.refunds)
            assert sent[payment.token] <= sum(bool(e.order_number) for e in own), "a refund was sent twice"
            assert made <= Counter(standing), "the bank made a refund that the shop denies"
            assert sum(standing) <= attempt.received_amount, "more was refunded than received"
            assert len(made.keys() & self.keyed_amounts[attempt.pk]) <= 1, "one key made two refunds"
            done = sum(each.amount for each in own if each.status == "succeeded")
            assert attempt.refunded_amount == done, "a refund was counted twice"

    def come_to_rest(self):
        super().come_to_rest()
        self.check()
        heard, everyone = self.heard(), list(sessions())
        refunds = list(Refund.current().filter(status="succeeded").select_related("attempt"))
        for refund in refunds:
            assert heard["refund", refund.attempt.order_id, refund.pk] == 1, "a refund had no signal"
        self.check_money(everyone, refunds, heard)
        self.check_losses(everyone)
        self.check_reports({each.attempt for each in everyone}, heard)

    def check_money(self, everyone, refunds, heard):
        """What each bank kept of each payment is booked, or staff were asked to find it out."""
        booked, in_doubt = Counter(), set()
        for session in everyone:
            attempt, payment = session.attempt, self.payment_of(session)
            is_with_staff = attempt.needs_review or attempt.pk in self.dismissed
            if session.state == "closed" and payment:
                assert is_with_staff, "staff never heard of money that may have been taken"
                in_doubt.add(payment.token)
            elif session.state == "stray":
                assert "stray" in attempt.review_reasons or attempt.pk in self.dismissed, "money was lost"
            elif session.state == "taken":
                is_fulfilled = attempt.pays_order and heard["completed", attempt.order_id, attempt.number]
                assert is_fulfilled or attempt.needs_review or attempt.refunded_at, "money was lost"
            if session.state in ("taken", "stray") and session.verified_receipt:
                sent = [e.amount for e in refunds if e.attempt_id == attempt.pk and e.order_number]
                amount = payment.amount if is_unstated(session) else session.received_amount
                booked[payment.token] += amount - sum(sent) * (session.state == "taken")
        for bank in self.obh.banks.values():
            for token, payment in bank.payments.items():
                kept = payment.amount - payment.refunded if payment.is_kept else 0
                is_unbooked_doubt = token in in_doubt and token not in booked
                assert kept == booked[token] or is_unbooked_doubt, "a bank's books differ from the shop's"

    def check_losses(self, everyone):
        """Promise 9, and that it raises no false alarm."""
        paid = {each.attempt.order_id for each in everyone if each.attempt.status == "completed"}
        for session in everyone:
            attempt, payment = session.attempt, self.own_payment(session)
            if session.loss:
                assert session.state not in ("taken", "stray"), "money that was taken counts as a lost sale"
                may_have_paid = payment.paid_at or payment.token in self.falsified | self.excused
                assert may_have_paid, "a customer who never paid counts as a lost sale"
            elif payment.token in self.offered and not payment.is_kept and not payment.refunded:
                is_explained = attempt.order_id in paid or attempt.pk in self.outdated | self.dismissed
                assert is_explained or attempt.needs_review, "a sale was lost in silence"

    def check_reports(self, rows, heard):
        reports = self.obh.server.reports
        for row in rows:
            told = reports.get(row.reference, {}).get("status")
            if row.provider not in REPORTED:
                # It may have been reported as it ended at another bank, before its late money came.
                assert not told or row.pk in self.abandoned, "OBH was told of a gateway that is not its own"
                continue
            if heard["abandoned", row.order_id, row.number]:
                expected = "expired"
            elif row.status == "completed":
                is_fulfilled = heard["completed", row.order_id, row.number]
                expected = "completed" if is_fulfilled else "cancelled" if row.refunded_at else None
            else:
                expected = row.status
            assert told == expected, f"an attempt that is {row.status} was reported as {told}"
            assert "report_refused" not in row.review_reasons, "OBH refused a report"
        answered = [call.body for call in self.obh.calls if call.kind == "report" and not call.fault]
        assert len(answered) <= len(reports) + self.spare_reports, "a report was sent twice"
