"""Finds or opens an order's current attempt, and sends it."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from decimal import Decimal
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from django.db import IntegrityError, transaction
from django.utils import timezone

from obh_django import client, conf, validation
from obh_django.client import Patience, wire
from obh_django.client.values import Gateway
from obh_django.exceptions import (
    CheckoutError,
    CheckoutInProgress,
    OrderAlreadyPaid,
    OutcomeUnknown,
    PaymentConflict,
    PaymentRejected,
)
from obh_django.models import Answer, Cause, LostRace, PaymentAttempt, Route, Status, schedule, sql
from obh_django.models.states import FAILURES
from obh_django.services.delivery import delivering
from obh_django.services.sync import NO_ANSWER, sync
from obh_django.services.transactions import refuse_in_transaction, write_alias
from obh_django.validation import Details, Order, OrderIdentity

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise

MAX_ROUNDS = 8


def list_gateways() -> list[Gateway]:
    """Ask OBH which gateways it offers in the current environment."""
    return client.list_gateways(Patience.full())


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
) -> PaymentAttempt:
    """Find or store the order's current attempt. Nothing is created at OBH, so a transaction may be open."""
    identity = validation.identify(order)
    details = Details(
        amount=validation.amount(amount),
        description=validation.description(description),
        gateway=validation.gateway(gateway),
        customer_mobile=validation.customer_mobile(customer_mobile),
        metadata=validation.metadata(metadata),
        success_url=validation.url("success_url", success_url),
        failure_url=validation.url("failure_url", failure_url),
    )
    conf.service_key()  # Without it the environment would be a guess.
    with delivering(Route.CHECKOUT) as cause:
        return _current_attempt(identity, details, replace, cause)


def start_payment(order: Order, **details: Any) -> PaymentAttempt:
    """Prepare and send. The attempt that this returns is payable at its `checkout_url`."""
    refuse_in_transaction("start_payment")
    attempt = prepare_payment(order, **details)
    answer = None
    if attempt.status == Status.STARTED:
        with delivering(Route.CHECKOUT) as cause:
            answer = sync(attempt, cause, Patience.full())
    if error := why_not_payable(attempt, answer):
        raise error
    return attempt


def why_not_payable(attempt: PaymentAttempt, answer: Answer | None = None) -> CheckoutError | None:
    """The one test of whether the customer may have the checkout URL."""
    is_alone = attempt.number == 1 and attempt.is_open
    error = None if is_alone else _blocker(list(PaymentAttempt.current().filter(order_id=attempt.order_id)))
    if isinstance(answer, CheckoutError) and not isinstance(error, OrderAlreadyPaid) and not attempt.is_open:
        return answer
    if error or (attempt.status == Status.PENDING and attempt.is_fresh):
        return error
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


def _current_attempt(
    identity: OrderIdentity, details: Details, replace: bool, cause: Cause
) -> PaymentAttempt:
    asked: int | None = None
    read_error: CheckoutError | None = None
    for _ in range(MAX_ROUNDS):
        attempts = _attempts_of(identity)
        if error := _blocker(attempts):
            raise error
        latest = attempts[-1] if attempts else None

        if latest and latest.status == Status.PENDING and asked is None:
            asked = latest.pk
            try:
                sync(latest, cause, Patience.brief())
            except NO_ANSWER as no_answer:
                read_error = no_answer
            continue

        if latest and latest.is_open and latest.is_fresh:
            if _has_details(latest, details):
                return latest
            if not replace:
                raise CheckoutInProgress(
                    f"{latest} is open with another amount, gateway or mobile. Pass replace=True to abandon it.",
                    attempt=latest,
                )
        # The customer may have paid it, so only a fresh answer lets it be replaced.
        if latest and latest.status == Status.PENDING and (read_error or asked != latest.pk):
            raise read_error or OutcomeUnknown(f"{latest} has only just opened. Try again.", attempt=latest)

        with suppress(LostRace):  # A rival checkout or an answer came first: look again.
            return _open_next(identity, details, latest, cause)
    raise CheckoutInProgress(
        "Other checkouts of this order keep coming first. Try again in a new transaction."
    )


def _attempts_of(identity: OrderIdentity) -> list[PaymentAttempt]:
    related = "order_id = %s OR (order_pk = %s AND order_model = %s)"
    attempts = sql.select(
        PaymentAttempt, f"{related} ORDER BY number", identity.id, identity.pk, identity.model
    )
    for other in attempts:
        if other.order_id != identity.id:
            problem = f"is {identity.id!r}, but this order, or one spelt alike, has been {other.order_id!r}"
            raise validation.invalid("obh_order_id", f"{problem}. Keep it constant and distinct")
        if (
            identity.model
            and other.order_model
            and (other.order_model, other.order_pk) != (identity.model, identity.pk)
        ):
            problem = f"{identity.id!r} already belongs to {other.order_model} {other.order_pk}"
            raise validation.invalid("obh_order_id", f"{problem}. Give each payable model ids of its own")
    if identity.model and (unclaimed := [other.pk for other in attempts if not other.order_model]):
        # They were opened under the bare id, and receivers should now get the instance.
        rows = PaymentAttempt.current().filter(pk__in=unclaimed, order_model=None)
        if rows.update(order_model=identity.model, order_pk=identity.pk):
            return _attempts_of(identity)
    return attempts


def _blocker(attempts: Sequence[PaymentAttempt]) -> CheckoutError | None:
    for attempt in attempts:
        if attempt.pays_order:
            return OrderAlreadyPaid(
                f"{attempt} already pays this order. Do not charge again.", attempt=attempt
            )
    for attempt in attempts:
        if attempt.holds_order:
            return PaymentConflict(f"{attempt} holds this order until staff reconcile it.", attempt=attempt)
    return None


def _has_details(attempt: PaymentAttempt, details: Details) -> bool:
    wanted = (details.amount, details.gateway or wire.DEFAULT_GATEWAY, details.customer_mobile)
    return (attempt.amount, attempt.gateway, attempt.customer_mobile) == wanted


def _open_next(
    identity: OrderIdentity, details: Details, latest: PaymentAttempt | None, cause: Cause
) -> PaymentAttempt:
    attempt = _build(identity, details, latest)
    try:
        # A first attempt in autocommit is a single statement, and BEGIN and COMMIT would only slow it.
        is_alone = latest is None and transaction.get_autocommit(write_alias())
        with nullcontext() if is_alone else transaction.atomic(using=write_alias()):
            if latest and latest.is_open:
                latest.change(cause, status=Status.ABANDONED)
            attempt.save(using=write_alias(), force_insert=True)
    except IntegrityError:
        same_key = PaymentAttempt.current().filter(idempotency_key=attempt.idempotency_key)
        if same_key.exclude(order_id=identity.id).exists():
            problem = "gives a key that another order used under an earlier OBH_ORDER_PREFIX"
            raise validation.invalid("obh_order_id", problem) from None
        raise LostRace from None
    return attempt


def _build(identity: OrderIdentity, details: Details, latest: PaymentAttempt | None) -> PaymentAttempt:
    number = latest.number + 1 if latest else 1
    prefixed, public_id, environment = validation.prefixed_id(identity.id), uuid4(), conf.environment()
    # Under the first attempt's id OBH would replay the first payment, whatever the key.
    external_order_id = prefixed if number == 1 else f"{prefixed}~{number}"
    return PaymentAttempt(
        public_id=public_id,
        order_id=identity.id,
        order_model=identity.model or (latest.order_model if latest else None),
        order_pk=identity.pk or (latest.order_pk if latest else None),
        number=number,
        idempotency_key=f"order-{prefixed}-attempt-{number}",
        external_order_id=external_order_id,
        request_body=wire.encode_request(
            external_order_id=external_order_id,
            amount=details.amount,
            description=details.description,
            # After a database reset, this turns a reused key into a conflict instead of a replay.
            metadata={**details.metadata, "obh_attempt": str(public_id)},
            environment=environment,
            gateway=details.gateway,
            customer_mobile=details.customer_mobile,
        ),
        amount=details.amount,
        description=details.description,
        environment=environment,
        gateway=details.gateway or wire.DEFAULT_GATEWAY,
        customer_mobile=details.customer_mobile,
        success_url=details.success_url,
        failure_url=details.failure_url,
        created_at=timezone.now(),
        check_at=schedule.after_sending(conf.deadline()),
    )
