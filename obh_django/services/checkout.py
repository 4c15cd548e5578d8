"""Finds or opens an order's current attempt, and sends it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import TYPE_CHECKING, Any

from django.db import IntegrityError, transaction
from django.db.models import Q
from django.utils import translation

from obh_django import restrictions, validation
from obh_django.exceptions import (
    CheckoutError,
    CheckoutInProgress,
    OrderAlreadyPaid,
    OutcomeUnknown,
    PaymentConflict,
    PaymentRejected,
)
from obh_django.models import LostRace, Origin, PaymentAttempt, Route, Status
from obh_django.models.queries import of_order
from obh_django.models.states import FAILURES
from obh_django.providers import Bank, registry
from obh_django.providers.obh.values import Conflict
from obh_django.providers.values import Answer, Declined
from obh_django.services import drafts, orders, progress
from obh_django.services.calling import Budget
from obh_django.services.outbox import delivering
from obh_django.services.transactions import refuse_in_transaction, write_alias
from obh_django.validation import Details, Order, OrderIdentity

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise

MAX_ROUNDS = 8


def prepare_payment(
    order: Order,
    *,
    amount: int | Decimal | str,
    description: "StrOrPromise",
    gateway: str | None = None,
    customer_mobile: str | None = None,
    metadata: Mapping[str, object] | None = None,
    success_url: "StrOrPromise | None" = None,
    failure_url: "StrOrPromise | None" = None,
    replace: bool = False,
    account: str | None = None,
    national_id: str | None = None,
    shares: Mapping[str, int | Decimal | str] | None = None,
    items: Sequence[Mapping[str, object]] | None = None,
) -> PaymentAttempt:
    """Find or store the order's current attempt. No payment is opened, so a transaction may be open."""
    identity, rials = validation.identify(order), validation.amount(amount)
    details = Details(
        amount=rials,
        description=validation.description(description),
        gateway=validation.gateway(gateway),
        customer_mobile=validation.customer_mobile(customer_mobile),
        metadata=validation.metadata(metadata),
        success_url=validation.url("success_url", success_url),
        failure_url=validation.url("failure_url", failure_url),
        account=validation.account(account),
        national_id=restrictions.national_id(national_id),
        shares=restrictions.shares(shares, rials),
        items=restrictions.items(items),
    )
    banks = registry.validate(details.account)
    with delivering(Route.CHECKOUT) as origin:
        return _current_attempt(identity, details, banks, replace, origin)


def start_payment(order: Order, **details: Any) -> PaymentAttempt:
    """Prepare and send. The attempt that this returns is payable at its `checkout_url`."""
    refuse_in_transaction("start_payment")
    attempt = prepare_payment(order, **details)
    answer = None
    if attempt.status == Status.STARTED:
        with delivering(Route.CHECKOUT) as origin:
            answer = progress.sync(attempt, origin, Budget.customer(attempt.merchant, probes_early=True))
    if error := why_not_payable(attempt):
        raise (
            error
            if attempt.is_open or isinstance(error, OrderAlreadyPaid)
            else _as_told(error, answer, attempt)
        )
    note_offered(attempt)
    return attempt


def note_offered(attempt: PaymentAttempt) -> None:
    """Its customer now has a way to pay it, so it no longer gives way to other details."""
    if attempt.session_wanted_at:
        attempt.write(session_wanted_at=None)


def why_not_payable(attempt: PaymentAttempt) -> CheckoutError | None:
    """The one test of whether the customer may be sent to a bank."""
    if error := orders.blocker(orders.siblings(attempt)) or _being_paid(attempt):
        return error
    if attempt.status == Status.PENDING and _is_usable(attempt):
        return None
    if attempt.status in FAILURES:
        return PaymentRejected(
            f"{attempt} has already ended as {attempt.status}. Check out again.", attempt=attempt
        )
    if attempt.is_open:
        return OutcomeUnknown(
            f"{attempt} has no checkout that can be paid. Check out again.", attempt=attempt
        )
    return CheckoutInProgress(
        f"{attempt} was closed or replaced meanwhile. Check out again.", attempt=attempt
    )


def _as_told(error: CheckoutError, answer: Answer | None, attempt: PaymentAttempt) -> CheckoutError:
    """The provider's own refusal, where it gave one."""
    if not isinstance(answer, Declined | Conflict):
        return error
    kind, remedy = (
        (PaymentRejected, "Correct the request, then check out again.")
        if isinstance(answer, Declined)
        else (PaymentConflict, "Staff must reconcile it in the admin.")
    )
    return kind(
        f"{answer.message} {remedy}",
        attempt=attempt,
        code=answer.code or None,
        request_id=answer.request_id or None,
        details=getattr(answer, "details", None),
    )


def _being_paid(attempt: PaymentAttempt) -> CheckoutError | None:
    if attempt.claimed_at:
        return OutcomeUnknown(f"The money of {attempt} is being taken. Do not charge again.", attempt=attempt)
    return None


def _is_usable(attempt: PaymentAttempt) -> bool:
    return attempt.is_fresh and not attempt.is_used_up


def _current_attempt(
    identity: OrderIdentity, details: Details, banks: list[Bank], replace: bool, origin: Origin
) -> PaymentAttempt:
    looked_at: int | None = None
    look_error: CheckoutError | None = None
    for _ in range(MAX_ROUNDS):
        attempts = _attempts_of(identity)
        latest = attempts[-1] if attempts else None
        if error := orders.blocker(attempts) or (latest and _being_paid(latest)):
            raise error
        draft = drafts.build(identity, details, latest, banks)

        if latest and latest.is_open:
            is_usable, is_same = _is_usable(latest), drafts.asks_the_same(latest, draft)
            # Nobody has been sent to pay an attempt that could not be sent, so it need not be kept.
            is_unsent = (
                latest.unanswered_since if latest.status == Status.STARTED else latest.session_wanted_at
            )
            gives_way = replace or bool(is_unsent)
            if latest.status == Status.PENDING and looked_at is None:
                looked_at = latest.pk
                is_ending = not is_usable or (gives_way and not is_same)
                look_error = progress.flow_of(latest).look_before_checkout(
                    latest, draft, origin, is_resumed=is_usable and is_same, is_ending=is_ending
                )
                continue
            if is_usable and is_same:
                return _resume(latest, details, replace)
            if is_usable and not gives_way:
                raise CheckoutInProgress(
                    f"{latest} is open with another amount, gateway, mobile, account, national id or shares. "
                    "Pass replace=True to abandon it.",
                    attempt=latest,
                )
            # The customer may have paid it, so only a fresh look lets it be replaced.
            if latest.status == Status.PENDING and (look_error or looked_at != latest.pk):
                raise look_error or OutcomeUnknown(
                    f"{latest} has only just opened. Try again.", attempt=latest
                )

        with suppress(LostRace):  # A rival checkout or an answer came first: look again.
            return _store(draft, latest, origin)
    raise CheckoutInProgress(
        "Other checkouts of this order keep coming first. Try again in a new transaction."
    )


def _resume(attempt: PaymentAttempt, details: Details, replace: bool) -> PaymentAttempt:
    newest = {"language": translation.get_language() or ""}
    if replace:
        newest |= drafts.destinations(details, attempt.public_id)
    if any(getattr(attempt, name) != value for name, value in newest.items()):
        attempt.write(**newest)
    return attempt


def _attempts_of(identity: OrderIdentity) -> list[PaymentAttempt]:
    related = PaymentAttempt.current().filter(Q(order_id=identity.id) | of_order(identity))
    attempts = list(related.order_by("number"))
    for other in attempts:
        is_same_row = other.order_model in identity.family and other.order_pk == identity.pk
        if other.order_id != identity.id:
            problem = f"is {identity.id!r}, but this order, or one spelt alike, has been {other.order_id!r}"
            raise validation.invalid("obh_order_id", f"{problem}. Keep it constant and distinct")
        if identity.model and other.order_model and not is_same_row:
            problem = f"{identity.id!r} already belongs to {other.order_model} {other.order_pk}"
            raise validation.invalid("obh_order_id", f"{problem}. Give each payable model ids of its own")
    if identity.model and (unclaimed := [other.pk for other in attempts if not other.order_model]):
        # They were opened under the bare id, and receivers should now get the instance.
        rows = PaymentAttempt.current().filter(pk__in=unclaimed, order_model=None)
        if rows.update(order_model=identity.model, order_pk=identity.pk):
            return _attempts_of(identity)
    return attempts


def _store(draft: PaymentAttempt, latest: PaymentAttempt | None, origin: Origin) -> PaymentAttempt:
    insert = partial(draft.save, using=write_alias(), force_insert=True)
    try:
        if latest and latest.is_open:
            latest.change(origin, status=Status.ABANDONED, also=insert)
        else:
            with transaction.atomic(using=write_alias()):
                insert()
    except IntegrityError:
        same_key = PaymentAttempt.current().filter(idempotency_key=draft.idempotency_key)
        if same_key.exclude(order_id=draft.order_id).exists():
            problem = "gives a key that another order used under an earlier OBH_ORDER_PREFIX"
            raise validation.invalid("obh_order_id", problem) from None
        raise LostRace from None
    return draft
