"""Where the app calls a provider's code. What comes back is checked, and is safe to store and to log."""

import copy
import json
import traceback
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

from django.core.exceptions import ImproperlyConfigured

from obh_django.exceptions import CheckoutError, OutcomeUnknown, ServiceRefused, Trouble
from obh_django.providers import helpers
from obh_django.providers.bank import Bank
from obh_django.providers.errors import Busy, NoAnswer, ProviderError, ShopRefused, Unclear
from obh_django.providers.provider import Channel, Provider
from obh_django.providers.values import (
    Answer,
    Callback,
    Declined,
    Expired,
    Inquiry,
    Offer,
    Opened,
    Paid,
    Purchase,
    Refunded,
    Returned,
)
from obh_django.text import MAX_URL_LENGTH, absolute_url, field_text, one_line, without_secrets

P = TypeVar("P", bound=Provider)

MAX_TOKEN_LENGTH = 3000
MAX_RECEIPT_LENGTH = 191
MAX_DATA_LENGTH = 4096

_RESULTS: dict[str, tuple[type, ...]] = {
    "open": (Opened, Declined),
    "verify": (Paid, Returned, Expired, Declined),
    "inquire": (Inquiry,),
    "refund": (Refunded, Declined),
    "look_up_refund": (Refunded, Declined),
    "confirm_delivery": (Declined, type(None)),
    "offer": (Offer, type(None)),
}


class BadCallback(Exception):
    """Its message says why."""


class ProviderFault(OutcomeUnknown):
    """The provider's own code has failed. `trace` is its traceback, as text without secrets."""

    trace = ""


def call(provider: Provider, method: str, arguments: tuple[object, ...], channel: Channel) -> object:
    """Return the result, or the error to raise. It has no traceback, whose frames would hold credentials."""
    provider = _copy_for(provider, arguments)
    provider._channel = channel
    try:
        result = getattr(provider, method)(*arguments)
        if method in _RESULTS and not isinstance(result, _RESULTS[method]):
            raise TypeError(f"{method}() returned {type(result).__name__}")
        return _cleaned(provider, result) if isinstance(provider, Bank) else result
    except (CheckoutError, ImproperlyConfigured) as raised:
        raised.__context__ = None
        error = raised.with_traceback(None)
    except NoAnswer as problem:
        message = f"{provider.name} did not answer ({provider.redacted(str(problem), 200)})."
        error = OutcomeUnknown(message, trouble=Trouble.SILENT)
    except ProviderError as problem:
        error = _translated(provider, problem)
        if method == "verify" and isinstance(problem, ShopRefused) and not problem.keeps_money:
            channel.discount(-1)
    except Exception as problem:
        error = _fault(provider, problem)
    if isinstance(error, CheckoutError):
        error.retry_after = channel.retry_after
    return error


def read_callback(bank: Bank, purchase: Purchase, fields: Mapping[str, str]) -> Callback:
    """Raises BadCallback, or ProviderFault or ImproperlyConfigured if it cannot be read yet."""
    error: Exception
    bank = _copy_for(bank, (purchase,))
    try:
        callback = bank.read_callback(purchase, fields)
        code, words = bank.redacted(callback.code), callback.message or _meaning_of(callback)
        return replace(
            callback,
            paid=bool(callback.paid),
            code=code,
            message=_message(bank, code, words),
            receipt=_whole(callback.receipt, MAX_RECEIPT_LENGTH, "receipt"),
            reference_number=field_text(callback.reference_number),
            card=helpers.masked_card(callback.card),
            method=field_text(callback.method),
            data=_storable(callback.data),
        )
    except KeyError as problem:
        name = bank.redacted(str(problem))
        error = BadCallback(f"The callback's {name} is missing, malformed or another payment's.")
    except ValueError as problem:
        error = BadCallback(bank.redacted(str(problem), 200) or "The callback cannot be read.")
    except ImproperlyConfigured as problem:
        error = ImproperlyConfigured(str(problem))
    except Exception as problem:
        error = _fault(bank, problem)
    raise error


def _copy_for(provider: P, arguments: tuple[object, ...]) -> P:
    """One that hides this customer's national id, which a bank may repeat in an error."""
    provider = copy.copy(provider)
    provider._national_id = next((each.national_id for each in arguments if isinstance(each, Purchase)), "")
    return provider


def _meaning_of(callback: Callback) -> str:
    if callback.paid:
        return "The callback says that it is paid."
    return "The customer cancelled." if callback.cancelled else "The payment was not made."


def _translated(provider: Provider, problem: ProviderError) -> CheckoutError:
    code = provider.redacted(problem.code)
    if isinstance(problem, ShopRefused):
        remedy = provider.redacted(str(problem.message), 500)
        refusal = f"{provider.name} refuses this shop{f' ({code})' if code else ''}. {remedy}"
        trouble = Trouble.KEEPS_MONEY if problem.keeps_money else Trouble.UNCLEAR
        return ServiceRefused(
            _with_quote(provider, code, refusal.strip()), code=code or None, trouble=trouble
        )
    trouble = Trouble.BUSY if isinstance(problem, Busy) else Trouble.UNCLEAR
    message = _with_quote(provider, code, _sentence(provider, code, problem.message))
    return OutcomeUnknown(message, code=code or None, trouble=trouble)


def _with_quote(provider: Provider, code: str, ours: str) -> str:
    """Our words for a code may rest on a guess, so staff get the gateway's too."""
    theirs = provider._channel.quotes.get(code, "")
    return ours if theirs in ours else f'{ours} Its own words: "{theirs}".'


def _fault(provider: Provider, problem: Exception) -> ProviderFault:
    where = traceback.extract_tb(problem.__traceback__)[-1].name
    fault = ProviderFault(
        f"The provider for {provider.name} failed with {type(problem).__name__} in {where}()."
    )
    lines = without_secrets("".join(traceback.format_exception(problem)), provider._hidden()).splitlines()
    fault.trace = "\n".join(f"  {one_line(line, 300)}" for line in lines[-60:])
    return fault


def _sentence(provider: Provider, code: str, words: object) -> str:
    return f"{provider.name} answered {code or 'without a code'}. {provider.redacted(words, 300)}".strip()


def _message(bank: Bank, code: str, words: object) -> str:
    return _sentence(bank, code, words) if code else bank.redacted(words, 300)


def _cleaned(bank: Bank, result: Any) -> object:
    if isinstance(result, Offer):
        return Offer(title=field_text(result.title, 200), description=field_text(result.description, 500))
    if not isinstance(result, Answer):
        return result
    code = bank.redacted(result.code)
    words = result.message or _MEANINGS.get(type(result), "")
    result = replace(result, code=code, message=_message(bank, code, words))
    if isinstance(result, Declined | Returned | Expired):
        return replace(result, message=_with_quote(bank, code, result.message))
    if isinstance(result, Opened):
        return _opened(bank, result)
    if isinstance(result, Refunded):
        return replace(result, reference=field_text(result.reference))
    if isinstance(result, Paid):
        # A real payment is recorded however odd its details.
        return replace(
            result,
            receipt=helpers.text(result.receipt),
            amount=helpers.stated_number(result.amount),
            order_number=helpers.stated_number(result.order_number),
            reference_number=field_text(result.reference_number),
            trace_number=field_text(result.trace_number),
            card=helpers.masked_card(result.card),
            fee=helpers.stated_number(result.fee),
        )
    return result


_MEANINGS: dict[type, str] = {
    Returned: "The money has gone back to the customer.",
    Expired: "It is too late to verify.",
    Declined: "The gateway declined the request.",
}


def _opened(bank: Bank, opened: Opened) -> Opened:
    try:
        token = _whole(opened.token, MAX_TOKEN_LENGTH, "token")
    except ValueError:
        token = ""
    url = absolute_url(helpers.text(opened.url), limit=MAX_URL_LENGTH + 3 * MAX_TOKEN_LENGTH)
    if not token or not url:
        raise Unclear(opened.code, "It gave no usable token or page.")
    form = None if opened.form is None else {name: helpers.text(each) for name, each in opened.form.items()}
    return replace(
        opened,
        token=token,
        url=url,
        form=form,
        data=_storable(opened.data),
        verify_within=bank.verify_within if opened.verify_within is ... else opened.verify_within,
    )


def _whole(value: object, limit: int, name: str) -> str:
    """Text that goes back to the bank, and so is never cut or mended."""
    text = str(value).strip() if type(value) in (str, int) else ""
    if one_line(text, limit) != text:
        raise ValueError(f"The {name} is over {limit} characters long, or has control characters.")
    return text


def _storable(data: Mapping[str, object]) -> dict[str, Any]:
    text = json.dumps(dict(data), ensure_ascii=False, allow_nan=False)
    if len(text.encode()) > MAX_DATA_LENGTH or "\\u0000" in text:
        raise ValueError(f"The data is over {MAX_DATA_LENGTH} bytes of JSON, or has a NUL.")
    return dict(json.loads(text))
