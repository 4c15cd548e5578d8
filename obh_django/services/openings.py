"""What hosted OBH and the gateways share about opening a payment: its page, and what a failure leaves behind."""

import logging
from dataclasses import dataclass, field

from obh_django.exceptions import CheckoutError, OutcomeUnknown, Trouble
from obh_django.logs import log
from obh_django.models import PaymentAttempt, Status
from obh_django.providers import Declined
from obh_django.services.outbox import locked

#: A provider that answers, and opens nothing, in this many rounds is taken at its word.
MAX_DECLINED_ROUNDS = 3


@dataclass(frozen=True, kw_only=True)
class BankPage:
    """Where the customer pays. With `fields` the browser must POST them."""

    url: str = field(repr=False)
    fields: dict[str, str] | None = field(default=None, repr=False)


def note_failure(attempt: PaymentAttempt, error: Exception) -> Declined:
    """Keep the provider's words for staff, and raise the error again, unless it now amounts to a refusal."""
    if isinstance(error, CheckoutError) and error.trouble is Trouble.CROWDED:
        raise error  # The provider was not called, and is not at fault.
    # An unclear answer from hosted OBH may hide a payment. A gateway's cannot, since we stored no session.
    declining = {Trouble.DECLINED, Trouble.BUSY, *([Trouble.UNCLEAR] if attempt.is_direct else [])}
    is_declined = isinstance(error, OutcomeUnknown) and error.trouble in declining
    with locked(attempt):
        if getattr(error, "was_called", True) or not attempt.last_error:
            attempt.last_error = str(error)
        attempt.declined_rounds += is_declined
    has_had_its_rounds = attempt.status == Status.STARTED and attempt.declined_rounds >= MAX_DECLINED_ROUNDS
    if isinstance(error, CheckoutError) and is_declined and has_had_its_rounds:
        return Declined(code=error.code or "", message=str(error), request_id=error.request_id or "")
    raise error


def reject(attempt: PaymentAttempt, answer: Declined) -> None:
    """Under the lock. An attempt that already has a payment stays open, since that one may yet be paid."""
    attempt.last_error = answer.message
    if attempt.status == Status.STARTED:
        attempt.become(Status.REJECTED, answer=answer, detail=answer.message)
        log(
            logging.ERROR,
            "A payment was rejected. %s",
            answer.message,
            attempt=attempt,
            request_id=answer.request_id,
        )
