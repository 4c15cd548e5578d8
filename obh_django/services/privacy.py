from functools import partial

from obh_django.models import Action, HistoryEntry, Origin, PaymentAttempt, Route, Status
from obh_django.providers.obh import Hosted
from obh_django.validation import Order

_NO_CARD = {"masked_card_number": "", "card_last_four": ""}


def erase_personal_data(order: Order) -> int:
    """Remove the mobile, national id, card digits and metadata from its finished attempts. Return how many."""
    finished = list(
        PaymentAttempt.current().for_order(order).filter(is_open=None).exclude(status=Status.CONFLICT)
    )
    for attempt in finished:
        origin = Origin(route=Route.RECEIVER)
        attempt.retry_if_raced(partial(attempt.change, origin, Action.ERASED, also=partial(_erase, attempt)))
    return len(finished)


def _erase(attempt: PaymentAttempt) -> None:
    body = Hosted.without_personal_data(bytes(attempt.request_body))
    attempt.write(customer_mobile="", national_id="", metadata={}, request_body=body, **_NO_CARD)
    # A page's address or form can repeat the mobile or the national id, and a kept callback the card.
    attempt.read_sessions().update(page_url="", page_fields=None, unread_callbacks=None, **_NO_CARD)
    for entry in HistoryEntry.current().filter(attempt=attempt):
        if entry.offer:
            entry.write(detail=str(entry.offer._replace(masked_card_number="")))
