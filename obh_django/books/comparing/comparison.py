"""Judges each line of a report, and then looks for our payments that no line named."""

from collections import defaultdict
from datetime import datetime
from decimal import Decimal
from itertools import islice
from typing import IO

from django.db.models import Count, QuerySet, Sum
from django.utils.translation import gettext as _

from obh_django.books.comparing import cells, files, layout, statuses
from obh_django.books.comparing.differences import Cause, Difference
from obh_django.books.comparing.files import BadReport, Row
from obh_django.books.comparing.lines import Line, LineReader
from obh_django.books.comparing.result import Comparison
from obh_django.books.comparing.sessions import BATCH_SIZE, Held, Scope, Sessions
from obh_django.books.periods import Period, day_of
from obh_django.books.statement import no_such_bank, of_account
from obh_django.models import PaymentAttempt, SessionState, Status
from obh_django.providers.obh import Hosted
from obh_django.providers.registry import BANKS
from obh_django.text import as_typed

#: A gateway's days are Iran's, whatever the shop's are. Make it current to compare, and to show the result.
TIME_ZONE = "Asia/Tehran"


def compare(
    file: IO[bytes], bank: str, attempts: QuerySet[PaymentAttempt], period: Period, account: str = ""
) -> Comparison:
    """`period` and `account` say which of our payments the report should list. Raises ValueError."""
    if (code := as_typed(bank).lower()) not in BANKS:
        raise no_such_bank(bank)
    if period == Period():
        raise ValueError(_("Give the period that the report covers, so that a missing line can be found."))
    hosted = of_account(attempts, account).filter(
        period.holds("booked_at"), provider=Hosted.code, gateway=code, status=Status.COMPLETED
    )
    scope = Scope.of(period, as_typed(account))
    sessions = Sessions(code, attempts)
    result = Comparison(
        layout.find(files.tables(file), sessions),
        period,
        scope.account,
        **hosted.aggregate(hosted=Count("*"), hosted_rials=Sum("received_amount", default=0)),
    )
    walk, rows = _Walk(result, sessions, scope), result.layout.table.rows()
    while batch := list(islice(rows, BATCH_SIZE)):
        walk.read(batch)
    walk.finish()
    return result


class _Walk:
    def __init__(self, result: Comparison, sessions: Sessions, scope: Scope) -> None:
        self.result = result
        self.layout = result.layout
        self.sessions = sessions
        self.scope = scope
        self.lines = LineReader(result.layout)
        self.refunds = sessions.refunds(scope)
        #: Our sessions with money: those that a line shows as kept, and those that a line accounts for otherwise.
        self.kept: set[int] = set()
        self.explained: set[int] = set()
        #: Lines that show such a session as unpaid. A customer may try twice, so a later line can still show it kept.
        self.denied: dict[int, Difference] = {}
        #: Lines that show a payment as reversed. Each is a refund, if another line shows that payment as kept.
        self.reversals: list[tuple[Line, Held]] = []
        #: Lines that show a refund as failed, each with its attempt and its rials. Another line may show it made.
        self.failed_refunds: list[tuple[Line, int, Decimal]] = []
        #: What the report leaves with the shop, of each session that paid no order.
        self.balances = defaultdict[int, Decimal](Decimal)
        #: To tell when the whole file is another account's, or another period's.
        self.is_our_report = False
        self.other_accounts: set[str] = set()
        self.other_moments: list[datetime] = []
        self.environments = {"live"}  # Test payments are looked for only if the report names one.

    def read(self, rows: list[Row]) -> None:
        names = [cells.identifier(self.layout.identifier.of(row)) for _number, row in rows]
        ours = self.sessions.find(self.layout.key, names)
        for (number, row), name in zip(rows, names, strict=True):
            held = ours.get(name)
            if (line := self.lines.read(number, row, name, held)) is None:
                self.result.skipped += 1
                continue
            self.result.statuses[line.status] += 1
            if held:
                self._note_whose_it_is(held)
                cause = self._judge(line, held)
            elif attempt_id := self.refunds.attempt_of(name):
                cause = self._judge_refund(line, attempt_id)
                held = self.sessions.payment_of(attempt_id) if cause else None
            else:
                cause = self._judge_stranger(line, name)
            if cause:
                self.result.differences.append(Difference(cause, line.tidied(), held))

    def finish(self) -> None:
        self._refuse_another_report()
        result = self.result
        result.differences = [each for each in result.differences if not self._went_in_and_out(each)]
        for line, held in self.reversals:
            if held.pk not in self.kept:
                self._without_money()
            elif cause := self._judge_refund(line, held.attempt_id):
                result.differences.append(Difference(cause, line.tidied(), held))
        for line, attempt_id, rials in self.failed_refunds:
            if self.refunds.is_unlisted(attempt_id, rials):
                held = self.sessions.payment_of(attempt_id)
                result.differences.append(Difference(Cause.REFUND_FAILED, line.tidied(), held))
        named = self.kept | self.explained
        result.differences += [each for pk, each in self.denied.items() if pk not in named]
        unlisted = self.sessions.with_money(self.scope, but_for=named | self.denied.keys())
        for held in sorted(unlisted, key=lambda held: held.paid_at):
            if held.environment not in self.environments:
                continue
            if held.is_refunded_whole and held.attempt_id not in self.refunds.marked_by_hand:
                result.unlisted_refunded += 1  # A gateway may drop a payment that it has reversed.
            else:
                result.differences.append(Difference(Cause.MISSING, None, held))

    def _note_whose_it_is(self, held: Held) -> None:
        self.environments.add(held.environment)
        if not self.scope.has_account(held):
            self.other_accounts.add(held.account)
        elif not self.scope.may_list(held):
            self.other_moments.append(held.paid_at)
        else:
            self.is_our_report = True

    # Judging a line. None means that it is no difference.

    def _judge_stranger(self, line: Line, name: str) -> Cause | None:
        # A payment of ours that was never verified is a stranger only if it is named by what its callback brings.
        is_refund = statuses.REVERSED in line.meanings and not self.layout.key.comes_from_callback
        if line.rials and (line.rials < 0 or is_refund):
            return self._judge_refund(line, None)
        if line.is_surely_gone:
            return self._without_money()
        if cells.is_rounded(line.identifier):
            return Cause.ROUNDED
        return Cause.UNKNOWN if name and line.rials is not None else Cause.INCOMPLETE

    def _judge(self, line: Line, held: Held) -> Cause | None:
        is_reversed = statuses.REVERSED in line.meanings
        if held.state != SessionState.TAKEN and line.rials and statuses.UNPAID not in line.meanings:
            self.balances[held.pk] += -abs(line.rials) if is_reversed else line.rials
        if line.rials and (line.rials < 0 or (is_reversed and line.rials != held.amount)):
            return self._judge_refund(line, held.attempt_id if held.refunded else None)
        if not held.has_money:
            return self._judge_untaken(line, held)
        if line.is_kept:
            return self._judge_kept(line, held)
        # Staff return extra money through the panel, so we hold no refund for it.
        if line.is_gone and (held.is_refunded_whole or held.state == SessionState.STRAY):
            self.explained.add(held.pk)
            if is_reversed and held.is_refunded_whole and line.rials:
                self.reversals.append((line, held))
                return None
            return self._without_money()
        if line.has_failed:
            self.denied[held.pk] = Difference(Cause.FAILED_AT_BANK, line.tidied(), held)
            return self._without_money()
        self.explained.add(held.pk)
        return Cause.FAILED_AT_BANK if line.is_gone else Cause.STATUS

    def _judge_kept(self, line: Line, held: Held) -> Cause | None:
        if held.pk in self.kept:
            return Cause.REPEATED
        self.kept.add(held.pk)
        if not self.scope.has_account(held):
            return Cause.OTHER_ACCOUNT
        if not self.scope.may_list(held):
            return Cause.OTHER_PERIOD
        if line.rials != held.amount:
            return Cause.INCOMPLETE if line.rials is None else Cause.AMOUNT
        if held.state == SessionState.TAKEN and line.refunded and abs(line.refunded) > held.refunded:
            return Cause.REFUND
        self.result.matched += 1
        self.result.matched_rials += held.amount
        return None

    def _judge_untaken(self, line: Line, held: Held) -> Cause | None:
        if line.is_surely_gone or (held.is_unpaid and not line.is_kept):
            return self._without_money()
        if held.may_yet_be_taken:
            return Cause.UNFINISHED
        return Cause.KEPT_UNVERIFIED if held.keeps_money else Cause.UNVERIFIED

    def _judge_refund(self, line: Line, attempt_id: int | None) -> Cause | None:
        if line.has_failed:
            if attempt_id and line.rials:
                self.failed_refunds.append((line, attempt_id, abs(line.rials)))
            return self._without_money()
        if not (attempt_id and line.rials and self.refunds.account_for(attempt_id, abs(line.rials))):
            return Cause.REFUND
        self.result.refunds += 1
        return None

    def _without_money(self) -> Cause | None:
        self.result.failed += 1
        return None

    # At the end

    def _went_in_and_out(self, difference: Difference) -> bool:
        """Whether it is about money that paid no order, and that the report shows both coming and going back."""
        is_about_its_money = difference.cause in (Cause.UNVERIFIED, Cause.KEPT_UNVERIFIED, Cause.REFUND)
        return (
            is_about_its_money and difference.held is not None and self.balances.get(difference.held.pk) == 0
        )

    def _refuse_another_report(self) -> None:
        """One message says more than a difference for each of its lines, and for each payment of ours."""
        if self.is_our_report:
            return
        if self.other_moments:
            message = _("This report is of another period: its payments are of %(theirs)s, not of %(ours)s.")
            theirs = Period(day_of(min(self.other_moments)), day_of(max(self.other_moments)))
            raise BadReport(message % {"theirs": theirs, "ours": self.result.period})
        message = _("This report is of another account: its payments are of “%(theirs)s”, not of “%(ours)s”.")
        raise BadReport(
            message % {"theirs": _(", ").join(sorted(self.other_accounts)), "ours": self.scope.account}
        )
