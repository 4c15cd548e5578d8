"""Turns a checkout's details into an attempt that is ready to store."""

from datetime import timedelta
from uuid import UUID, uuid4

from django.utils import timezone, translation

from obh_django import references, validation
from obh_django.models import PaymentAttempt, Status, schedule
from obh_django.providers import Bank
from obh_django.providers.obh import Hosted
from obh_django.services import results
from obh_django.services.bank import choice
from obh_django.validation import Details, OrderIdentity


def build(
    identity: OrderIdentity, details: Details, latest: PaymentAttempt | None, banks: list[Bank]
) -> PaymentAttempt:
    """`banks` are the account's. With none, the attempt is hosted."""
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
        description=details.description,
        environment=account.environment(),
        customer_mobile=details.customer_mobile,
        national_id=details.national_id,
        shares=details.shares,
        items=details.items,
        metadata=details.metadata,
        language=translation.get_language() or "",
        created_at=timezone.now(),
        # By then the checkout that sends it will surely have stopped.
        check_at=timezone.now() + timedelta(seconds=account.deadline()) + schedule.CLAIM_LEASE,
        **destinations(details, public_id),
    )
    attempt.merchant = account
    if banks:
        attempt.gateway, attempt.any_gateway = details.gateway or "", details.gateway is None
        attempt.provider = attempt.gateway = choice.first_bank(attempt, banks).code
        attempt.reports_to_obh = account.reports()
        attempt.reference, attempt.checkout_url = references.new(), account.site_url(f"pay/{public_id}/")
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
    return attempt


def destinations(details: Details, public_id: UUID) -> dict[str, str]:
    urls = {"success_url": details.success_url, "failure_url": details.failure_url}
    # By now the braces of {public_id} are escaped.
    return {name: url.replace("%7Bpublic_id%7D", str(public_id)) for name, url in urls.items()}


def asks_the_same(stored: PaymentAttempt, draft: PaymentAttempt) -> bool:
    if any(getattr(stored, name) != getattr(draft, name) for name in (*results.TERMS, "customer_mobile")):
        return False
    if stored.is_direct == draft.is_direct:
        return _named_gateway(stored) == _named_gateway(draft)
    # The shop has moved between OBH and banks. What is in flight is finished where it began, unless it is stuck.
    is_stuck = stored.status == Status.STARTED and stored.unanswered_since is not None
    return not is_stuck and (stored.any_gateway or draft.any_gateway or stored.gateway == draft.gateway)


def _named_gateway(attempt: PaymentAttempt) -> str | None:
    return None if attempt.any_gateway else attempt.gateway
