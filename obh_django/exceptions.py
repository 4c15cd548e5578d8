from __future__ import annotations

from enum import Enum, auto
from functools import cached_property
from typing import TYPE_CHECKING

from django.utils.translation import gettext_lazy as _

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise

    from obh_django.models import PaymentAttempt


class Trouble(Enum):
    """Why a call brought no usable answer. Private."""

    #: A timeout, no connection, or a page that is not the provider's. Three in a row are an outage.
    SILENT = auto()
    #: The provider answered, without saying what became of the request.
    UNCLEAR = auto()
    #: A bank answered with one of its own errors, which may pass.
    BUSY = auto()
    #: It is still working on an earlier copy of the request.
    UNREADY = auto()
    #: It opened no payment, and may or may not the next time.
    DECLINED = auto()
    #: It refuses to verify for this terminal, and may keep the money all the same.
    KEEPS_MONEY = auto()
    #: It can never be asked again.
    GONE = auto()
    #: No call was made, because it is down, refuses the shop or has asked for a pause.
    NOT_CALLED = auto()
    #: No call was made, because too many of this process's pages wait on it already.
    CROWDED = auto()


class CheckoutError(Exception):
    """`str(error)` is for the developer, and `user_message` for the customer."""

    retryable = False
    #: Private. The provider's method that it came from, if any.
    method = ""
    user_message: StrOrPromise = _("We could not start your payment. Please try again later.")

    def __init__(
        self,
        message: str,
        *,
        attempt: PaymentAttempt | None = None,
        code: str | None = None,
        request_id: str | None = None,
        details: list[dict[str, str]] | None = None,
        retry_after: float | None = None,
        trouble: Trouble = Trouble.UNCLEAR,
    ) -> None:
        super().__init__(message)
        self.attempt = attempt
        self.code = code
        self.request_id = request_id
        self.details = details
        self.retry_after = retry_after
        self.trouble = trouble

    @property
    def was_called(self) -> bool:
        return self.trouble not in (Trouble.NOT_CALLED, Trouble.CROWDED)


class InvalidPayment(CheckoutError):
    """Bad input, named by field. Nothing was stored or sent."""

    user_message: StrOrPromise = _(
        "Some of the payment details are not valid. Please check them and try again."
    )


class OrderAlreadyPaid(CheckoutError):
    """`attempt` pays the order."""

    user_message: StrOrPromise = _("This order is already paid.")


class CheckoutInProgress(CheckoutError):
    """`attempt` is open, with other terms, such as another amount."""

    user_message = _("Another payment for this order is in progress. Finish it, or start over.")


class PaymentConflict(CheckoutError):
    """The order is held until staff settle `attempt`."""

    user_message = _("Our staff must check this order first. If you have already paid, do not pay again.")


class OutcomeUnknown(CheckoutError):
    """The provider gave no usable answer in time. The attempt keeps its status."""

    retryable = True

    @cached_property
    def user_message(self) -> StrOrPromise:  # type: ignore[override]
        if self.attempt and self.attempt.status == "started":  # Nobody has been sent to a bank.
            return _(
                "Online payment is not available right now, and nothing has been charged for this payment."
            )
        return _("We have no answer from the bank yet. If you have already paid, do not pay again.")


class PaymentRejected(CheckoutError):
    """The provider refused the request as invalid, or the payment had already failed."""

    user_message = _("This payment could not be started, and nothing was charged for it.")


class ServiceRefused(CheckoutError):
    """The provider will not serve this shop until someone mends a credential, an address or the service."""

    user_message = _("Online payment is not available right now. Please try again later.")


class ReconciliationError(CheckoutError):
    """The decision does not apply to the attempt as it is now."""

    user_message = _("This payment cannot be changed in that way.")


class NeedsReview(Exception):
    """Raise from a `payment_completed` receiver to put the payment before staff."""

    def __init__(self, reason: str = "") -> None:
        super().__init__(reason)
        self.reason = reason


class RefusePayment(NeedsReview):
    """Raise from a `before_capture` receiver to leave the money unverified, so that the bank returns it."""
