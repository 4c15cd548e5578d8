"""A checkout finds or stores its order's current attempt. Nothing is sent before the attempt is stored.

The constraint `obh_one_open` allows an order one open attempt, so of two checkouts that race, the loser looks again.
"""

import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Any, Protocol
from uuid import UUID, uuid4

from asgiref.sync import sync_to_async
from django.db import IntegrityError, transaction
from django.db.models import Q
from django.utils import timezone, translation

from obh_django import validation
from obh_django.exceptions import (
    CheckoutError,
    CheckoutInProgress,
    OutcomeUnknown,
    PaymentConflict,
    PaymentRejected,
    ServiceRefused,
)
from obh_django.models import Action, PaymentAttempt, Route, SessionState, Status
from obh_django.models.attempt import blocker
from obh_django.models.choices import FAILURES
from obh_django.models.queries import of_order
from obh_django.providers import Bank, registry
from obh_django.providers.obh import Hosted
from obh_django.providers.obh.values import Conflict, Payment
from obh_django.providers.values import Answer, Declined
from obh_django.services import bank, calls, gateways, hosted
from obh_django.services.calls import NO_ANSWER, Wait
from obh_django.services.openings import BankPage
from obh_django.services.outbox import locked
from obh_django.services.transactions import refuse_in_transaction, write_alias
from obh_django.validation import Details, Order, OrderIdentity

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise

MAX_ROUNDS = 8
#: What a payment is for. Other terms need a new attempt, so that a receiver always gets what was paid for.
TERMS = ("is_direct", "amount", "account", "national_id", "shares", "items", "metadata")
#: A hosted request keeps its first bytes, so these are terms there too.
HOSTED_TERMS = (*TERMS, "gateway", "customer_mobile")


class Flow(Protocol):
    """What the modules `bank` and `hosted` each define."""

    def open_payment(self, attempt: PaymentAttempt, wait: Wait) -> Answer: ...

    def page_to_pay(self, attempt: PaymentAttempt, wait: Wait | None) -> BankPage | None: ...

    def advance(self, attempt: PaymentAttempt, wait: Wait) -> object: ...

    def abandon(self, attempt: PaymentAttempt, action: Action = ...) -> None: ...


def flow_of(attempt: PaymentAttempt) -> Flow:
    return bank if attempt.is_direct else hosted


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
    expires_at: datetime | None = None,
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
        national_id=validation.national_id(national_id),
        shares=validation.shares(shares, rials),
        items=validation.items(items),
        expires_at=expires_at,
    )
    banks = registry.validate(details.account)

    for _round in range(MAX_ROUNDS):  # Each round that a rival checkout or an answer spoils looks again.
        attempts = _attempts_of(identity)
        latest = attempts[-1].by(Route.CHECKOUT) if attempts else None
        if error := blocker(attempts) or (latest and _being_paid(latest)):
            raise error
        draft = build(identity, details, latest, banks)

        if latest is None or not latest.is_open:
            if _insert(draft):
                return draft
        elif latest.is_payable and _has_same_terms(latest, draft):
            if _resume(latest, draft, details):
                return latest
        elif not replace and not _gives_way(latest):
            message = (
                f"{latest} is open with other terms, such as its amount. Pass replace=True to abandon it."
            )
            raise CheckoutInProgress(message, attempt=latest)
        elif _replace(latest, draft, is_forced=replace):
            return draft
    raise CheckoutInProgress(
        "Other checkouts of this order keep coming first. Try again in a new transaction."
    )


async def aprepare_payment(order: Order, **details: Any) -> PaymentAttempt:
    return await sync_to_async(prepare_payment)(order, **details)


def start_payment(order: Order, **details: Any) -> PaymentAttempt:
    """Prepare and send. The attempt that this returns is payable at its `checkout_url`."""
    refuse_in_transaction("start_payment")
    attempt = prepare_payment(order, **details).by(Route.CHECKOUT)
    if attempt.status == Status.PENDING and not attempt.is_direct and calls.take_turn(attempt):
        with suppress(*NO_ANSWER):
            _read_before_resuming(attempt)
        attempt = prepare_payment(order, **details).by(Route.CHECKOUT)

    if attempt.status == Status.STARTED:
        answer = flow_of(attempt).open_payment(attempt, Wait.customer(attempt.merchant))
        if isinstance(answer, Declined | Conflict) and attempt.status in (Status.REJECTED, Status.CONFLICT):
            raise _as_error(answer, attempt)
    if error := why_not_payable(attempt):
        raise error
    if attempt.status == Status.STARTED:
        raise OutcomeUnknown(f"{attempt} has no checkout that can be paid. Check out again.", attempt=attempt)
    return attempt


def _read_before_resuming(attempt: PaymentAttempt) -> None:
    """Its URL is OBH's, so no pay page of ours would notice that it has been paid or has failed."""
    answer = hosted.ask(attempt, Wait.page(attempt.merchant))
    if isinstance(answer, Payment) and answer.status in FAILURES:
        with locked(attempt):  # Its time is up, so the checkout ends it in one commit with the next attempt.
            attempt.expires_at = timezone.now()
    else:
        hosted.store(attempt, answer, Status.PENDING)


def sync_payment(attempt: PaymentAttempt) -> PaymentAttempt:
    """Send the attempt, ask about it, or take its money: whichever is next."""
    attempt = PaymentAttempt.reread(attempt).by(Route.SYNC)
    sync(attempt, Wait.shop(attempt.merchant))
    attempt.catch_up()  # Someone else may have settled it during the call.
    return attempt


def sync(attempt: PaymentAttempt, wait: Wait) -> None:
    if attempt.status == Status.STARTED:
        refuse_in_transaction("sync_payment")
    if attempt.status == Status.STARTED and attempt.is_payable:
        flow_of(attempt).open_payment(attempt, wait)
    elif attempt.can_be_synced:
        flow_of(attempt).advance(attempt, wait)


def why_not_payable(attempt: PaymentAttempt) -> CheckoutError | None:
    """The one test of whether the customer may be sent to pay."""
    if error := blocker([attempt, *attempt.other_attempts()]) or _being_paid(attempt):
        return error
    if attempt.is_payable:
        return None
    if attempt.status in FAILURES:
        return PaymentRejected(
            f"{attempt} has already ended as {attempt.status}. Check out again.", attempt=attempt
        )
    if attempt.is_open:
        return OutcomeUnknown(f"{attempt} can no longer be paid. Check out again.", attempt=attempt)
    return CheckoutInProgress(
        f"{attempt} was closed or replaced meanwhile. Check out again.", attempt=attempt
    )


def _being_paid(attempt: PaymentAttempt) -> CheckoutError | None:
    message = f"The money of {attempt} is being taken. Do not charge again."
    return OutcomeUnknown(message, attempt=attempt) if attempt.claim else None


def _as_error(answer: Declined | Conflict, attempt: PaymentAttempt) -> CheckoutError:
    about: dict[str, Any] = {
        "attempt": attempt,
        "code": answer.code or None,
        "request_id": answer.request_id or None,
    }
    if isinstance(answer, Conflict):
        return PaymentConflict(f"{answer.message} Staff must reconcile it in the admin.", **about)
    return PaymentRejected(
        f"{answer.message} Correct the request, then check out again.", details=answer.details, **about
    )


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
    for other in attempts:
        # An attempt that was made with the bare id should give its receivers the instance too.
        if identity.model and not other.order_model:
            other.write(order_model=identity.model, order_pk=identity.pk)
    return attempts


def build(
    identity: OrderIdentity, details: Details, latest: PaymentAttempt | None, banks: list[Bank]
) -> PaymentAttempt:
    """The order's next attempt, ready to store. `banks` are the account's. With none, the attempt is hosted."""
    account, public_id = details.account, uuid4()
    number = latest.number + 1 if latest else 1
    prefixed = validation.prefixed_id(identity.id, account)
    attempt = PaymentAttempt(
        public_id=public_id,
        order_id=identity.id,
        order_model=identity.model or (latest.order_model if latest else None),
        order_pk=identity.pk or (latest.order_pk if latest else None),
        account=account.name,
        number=number,
        idempotency_key=f"order-{prefixed}-attempt-{number}",
        # Under the first attempt's id OBH would replay the first payment, whatever the key.
        external_order_id=prefixed if number == 1 else f"{prefixed}~{number}",
        amount=details.amount,
        environment=account.environment(),
        national_id=details.national_id,
        shares=details.shares,
        items=details.items,
        metadata=details.metadata,
        created_at=timezone.now(),
        window=account.checkout_window(),
        **_changeable(details, public_id),
    )
    attempt.merchant = account
    if banks:
        attempt.provider = attempt.gateway = gateways.first_able(attempt, banks).code
        attempt.reports_to_obh = account.reports()
        attempt.reference = f"PAY-{secrets.token_hex(8).upper()}"
        attempt.checkout_url = account.site_url(f"pay/{public_id}/")
    elif details.national_id or details.shares:
        field = "national_id" if details.national_id else "shares"
        raise validation.invalid(field, "cannot be passed to hosted OBH. Use a bank that supports it")
    else:
        attempt.gateway = details.gateway or Hosted.default_gateway
        attempt.request_body = Hosted(account).encode(
            external_order_id=attempt.external_order_id,
            public_id=str(public_id),
            amount=details.amount,
            description=details.description,
            metadata=details.metadata,
            gateway=details.gateway,
            customer_mobile=details.customer_mobile,
        )
    attempt.check_at = attempt.next_check()
    return attempt


def _changeable(details: Details, public_id: UUID) -> dict[str, Any]:
    """The details that are not terms. They take the latest checkout's values, until the claim."""
    placeholder = "%7Bpublic_id%7D"  # By now the braces of {public_id} are escaped.
    return {
        "description": details.description,
        "chosen_gateway": details.gateway or "",
        "customer_mobile": details.customer_mobile,
        "success_url": details.success_url.replace(placeholder, str(public_id)),
        "failure_url": details.failure_url.replace(placeholder, str(public_id)),
        "language": translation.get_language() or "",
        "expires_at": validation.expires_at(details.expires_at),
    }


def _has_same_terms(latest: PaymentAttempt, draft: PaymentAttempt) -> bool:
    terms = TERMS if latest.is_direct else HOSTED_TERMS
    return all(getattr(latest, name) == getattr(draft, name) for name in terms)


def _gives_way(latest: PaymentAttempt) -> bool:
    """Whether an open attempt can be abandoned without asking, since nobody seems to be paying it."""
    if not latest.is_payable or latest.status == Status.STARTED:
        return True
    shown = latest.shown_sessions
    return latest.is_direct and (not shown or shown[-1].state == SessionState.UNPAID)


def _resume(latest: PaymentAttempt, draft: PaymentAttempt, details: Details) -> bool:
    """Return False if the attempt has ended or been claimed meanwhile."""
    newest = _changeable(details, latest.public_id)
    if all(getattr(latest, name) == value for name, value in newest.items()):
        return True  # Without a lock, which the shop's transaction would hold to its end.
    with locked(latest):
        if not latest.is_payable:
            return False
        if latest.is_direct and latest.chosen_gateway != draft.chosen_gateway:
            # The next session opens at the new gateway. Tabs that are at the old one can still pay.
            latest.gateway = draft.gateway
            latest.last_error, latest.declined_rounds, latest.opening_at = "", 0, None
            if latest.status == Status.STARTED:
                latest.provider = draft.provider
        vars(latest).update(newest)
    return True


def _replace(latest: PaymentAttempt, draft: PaymentAttempt, *, is_forced: bool) -> bool:
    """End the open attempt and store the next in one commit, so that the ending's signal is `superseded`."""
    seen_as, answer = latest.status, None
    if not latest.is_direct and latest.status == Status.PENDING:
        answer = _read_before_replacing(latest)
    with suppress(IntegrityError), locked(latest):
        if latest.status != seen_as or latest.claim or not (is_forced or _gives_way(latest)):
            return False
        if isinstance(answer, Answer):
            hosted.record(latest, answer)
        if latest.is_open and latest.is_direct:
            bank.abandon(latest)
        elif latest.is_open:
            hosted.abandon(latest, answer=answer)
        if blocker([latest]):
            return False
        latest.store_changes()  # An order has one open attempt, so this one must end first.
        draft.save(using=write_alias(), force_insert=True)
        return True
    _refuse_a_reused_key(draft)
    return False


def _read_before_replacing(latest: PaymentAttempt) -> Answer | CheckoutError:
    """OBH takes money by itself, so the customer may have paid. Without an answer, nothing changes."""
    try:
        return hosted.ask(latest, Wait.page(latest.merchant))
    except (OutcomeUnknown, ServiceRefused) as error:
        if hosted.is_beyond_reach(latest, error):
            return error
        raise


def _insert(draft: PaymentAttempt) -> bool:
    """Return False if a rival checkout has stored the next attempt first."""
    with suppress(IntegrityError), transaction.atomic(using=write_alias()):
        draft.save(using=write_alias(), force_insert=True)
        return True
    _refuse_a_reused_key(draft)
    return False


def _refuse_a_reused_key(draft: PaymentAttempt) -> None:
    same_key = PaymentAttempt.current().filter(idempotency_key=draft.idempotency_key)
    if same_key.exclude(order_id=draft.order_id).exists():
        problem = "gives a key that another order used under an earlier OBH_ORDER_PREFIX"
        raise validation.invalid("obh_order_id", problem)
