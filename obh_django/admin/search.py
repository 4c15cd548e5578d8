"""The list's search. It matches whole values only, so that no term makes it read every attempt."""

import re
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal

from django.db.models import Q, Value

from obh_django import dates, validation
from obh_django.books.periods import DAY, Period, today
from obh_django.models import Action, BankSession, HistoryEntry, PaymentAttempt, Refund, SessionState
from obh_django.text import as_typed, one_line

#: Amounts have no index, so without a period they are looked for among this many days.
RECENT_DAYS = 7
TIME_TO_PAY = timedelta(hours=1)

_LABEL = re.compile(r"^(?:order(?:id|no\.?|number)?|(?:شماره\u0654?|کد)?سفارش(?:شماره\u0654?)?)?[:#']*", re.I)
_UNIT = re.compile(r"(?P<number>.*?)(?:(?P<rials>rials?|ر[یي]ال)|(?P<tomans>tomans?|توما?ن))?", re.I)
_FIGURES = r"[1-9][0-9]{2,11}|[1-9][0-9]{0,2}(?:[,٬،./'’][0-9]{3}){1,3}"
_COUNT = r"[0-9]{1,4}(?:[.٫/][0-9]{1,3})?"
#: As in "7.4 million", or in Persian "7 million and 400 thousand".
_WORDS = re.compile(
    rf"(?:(?P<millions>{_COUNT})(?:millions?|م[یي]ل[یي]ون)و?)?"
    rf"(?:(?P<thousands>{_COUNT})(?:thousands?|هزار)و?)?(?P<ones>[0-9]{{1,3}})?",
    re.I,
)
_MASK = r"[*xX#_.•×…]+"


def matching(term: str, period: Period | None = None) -> Q:
    """`period` is the list's own, in which an amount is looked for."""
    term = one_line(term, 300)
    text = as_typed(term)
    # "Order 51" is order 51, and an apostrophe comes along when a number is copied from the export.
    bare = _LABEL.sub("", text)
    values = {text, text.lstrip("#'"), bare} - {""}
    numbers, card = values | _paddings(bare), _last_four(bare)
    # Read first: an OR with a subquery would make the database scan the table.
    related = [*_by_session(values, numbers, card), *_by_refund(numbers), *_by_unlinked_money(numbers, card)]
    found = (
        Q(order_id__in=values)
        | Q(external_order_id__in=values)
        | Q(idempotency_key__in=values)
        | Q(trace_number__in=numbers)
        | Q(reference_number__in=numbers)
        | Q(card_last_four__in=card)
        | Q(pk__in=related)
        | _by_amount(term, period)
    )
    if reference := validation.parse_reference(text):
        found |= Q(reference=reference) | Q(needs_review=Value(True), offered_reference=reference)
    if mobile := validation.parse_mobile(bare):
        found |= Q(customer_mobile=mobile)
    return found


def _paddings(text: str) -> set[str]:
    """Receipts and spreadsheets add and drop leading zeros."""
    is_number = re.fullmatch(r"0*[1-9][0-9]*", text)
    return {text.lstrip("0").zfill(width) for width in range(1, 21)} if is_number else set()


def _last_four(text: str) -> list[str]:
    """Of a card that is written in full, masked, or as those four digits.

    Right-to-left text shows a card's groups backwards, and people type what they see.
    """
    card = re.sub(r"[-\u2010-\u2015\u2212]", "", text)
    forwards = re.fullmatch(rf"(?:[0-9]{{12}}|[0-9]{{0,8}}{_MASK})?([0-9]{{4}})", card)
    backwards = re.fullmatch(rf"([0-9]{{4}})(?:[0-9]{{12}}|{_MASK}[0-9]{{0,8}})", card)
    return [match[1] for match in (forwards, backwards) if match]


def paid_within(period: Period) -> Q:
    """A customer quotes the day on which they paid, and their attempt may have begun before that midnight."""
    found = period.holds("created_at")
    if period.first:
        midnight = dates.midnight(period.first)
        found |= Q(created_at__range=(midnight - TIME_TO_PAY, midnight)) | period.holds("booked_at")
    return found


def _by_amount(term: str, period: Period | None) -> Q:
    """Without a unit, it may be rials or tomans. A day may be typed before or after it."""
    words = [word for word in re.split(r"[,،;؛]?\s+|[,،;؛](?=\d{4}[/-])", term) if word]
    for word in words[:1] + words[1:][-1:]:
        with suppress(ValueError):
            period = Period(day := dates.parse_day(word), day)
            words.remove(word)
    typed = _UNIT.fullmatch(as_typed("".join(words)))
    if not typed or not (number := _read_number(typed["number"])):
        return Q()
    amounts = [number] if typed["rials"] else [number * 10] if typed["tomans"] else [number, number * 10]
    if period is None or period == Period():
        period = Period(today() - RECENT_DAYS * DAY, today())
    return Q(amount__in=amounts) & paid_within(period)


def _read_number(text: str) -> int | None:
    if re.fullmatch(_FIGURES, text):
        return int(re.sub(r"[^0-9]", "", text))
    match = _WORDS.fullmatch(text)
    if not match or not (match["millions"] or match["thousands"]):
        return None
    millions, thousands, ones = (Decimal(re.sub("[٫/]", ".", count)) for count in match.groups("0"))
    return int(millions * 1_000_000 + thousands * 1000 + ones)


def _order_numbers(numbers: set[str]) -> set[int]:
    """A gateway may show ours with a letter in front."""
    return {int(found[1]) for each in numbers if (found := re.fullmatch(r"[A-Za-z]?([0-9]{1,18})", each))}


def _by_session(values: set[str], numbers: set[str], card: list[str]) -> list[int]:
    found = (
        Q(token__in=values)
        | Q(receipt__in=values)
        | Q(verified_receipt__in=values)
        | Q(order_number__in=_order_numbers(numbers))
        | Q(reference_number__in=numbers)
        | Q(state=SessionState.STRAY, trace_number__in=numbers)
        | Q(card_last_four__in=card)
    )
    return list(BankSession.current().filter(found).order_by().values_list("attempt_id", flat=True))


def _by_refund(numbers: set[str]) -> list[int]:
    found = Q(order_number__in=_order_numbers(numbers)) | Q(reference__in=numbers)
    return list(Refund.current().filter(found).order_by().values_list("attempt_id", flat=True))


def _by_unlinked_money(numbers: set[str], card: list[str]) -> list[int]:
    flagged = PaymentAttempt.current().needing_review().exclude(offered_reference="")
    return [
        entry.attempt_id
        for entry in HistoryEntry.current().filter(attempt__in=flagged, action=Action.OFFERED).order_by()
        if (offer := entry.offer) and (numbers.intersection(offer) or offer.masked_card_number[-4:] in card)
    ]
