"""The go-live trial: one real payment, whose calls this process makes, so that it can show them."""

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

import requests
from django.utils import timezone

from obh_django import validation
from obh_django.accounts import Account
from obh_django.models import Outcome, PaymentAttempt, Route, SessionState, schedule
from obh_django.providers import Inquiry, Paid, Purchase, Response, registry, transcript
from obh_django.providers.bank import TrialStep
from obh_django.services import calls, checkout
from obh_django.services.calls import NO_ANSWER, Wait
from obh_django.services.transactions import write_alias

#: Card networks have a minimum of their own, which no gateway's guide states.
SMALLEST_AMOUNT = 10_000
POLL_SECONDS = 0.5
#: What the app assumes of every gateway, beside each one's own `assumptions`.
_ASSUMED: dict[str, TrialStep | None] = {
    "The gateway accepts this account's credentials, address and request.": "open",
    "Its callback reaches the shop, and can be read.": "callback",
    "Its answer to a verify matches the payment.": "verify",
    "A second verify is answered as paid, so a lost answer costs nothing.": "repeat",
    "A cancel reaches the shop, and leaves its order free to be paid.": "cancel",
}


class Trial:
    def __init__(self, account: Account, bank: str, say: Callable[[str], None]) -> None:
        self.account, self.say = replace(account, listener=lambda *both: self.unsaid.append(both)), say
        self.bank = registry.installed(bank)(self.account)
        #: Requests are shown once their call has ended, when a login's token is known to be a secret.
        self.unsaid: list[tuple[requests.Request, Response | str]] = []
        self.national_id = ""

    def open(self, *, amount: str | None, mobile: str | None, national_id: str | None) -> PaymentAttempt:
        banks = registry.validate(self.account)
        if not self.bank.config.is_set():
            self.bank.validate()
        self.national_id = validation.national_id(national_id)
        details = validation.Details(
            account=self.account,
            amount=validation.amount(amount or max(SMALLEST_AMOUNT, self.bank.min_amount or 0)),
            description="Go-live trial",
            gateway=self.bank.code,
            customer_mobile=validation.customer_mobile(mobile),
            national_id=self.national_id,
        )
        attempt = checkout.build(
            validation.identify(f"obh-check-{secrets.token_hex(4)}"), details, None, banks
        )
        attempt.is_trial, attempt.reports_to_obh = True, False
        attempt.save(using=write_alias())
        self._advance(attempt)
        return attempt

    def follow(self, attempt: PaymentAttempt) -> None:
        """Wait for the callback, which the web server records, and act on it here."""
        heard: set[str] = set()
        next_call = timezone.now() + schedule.SHORTEST_GAP
        while attempt.is_open:
            time.sleep(POLL_SECONDS)
            attempt.reload()
            # The web server leaves a callback's fields here, or why it was refused.
            news = {each.detail for each in attempt.sessions if each.detail.startswith("Callback")} - heard
            for callback in news:
                self.say(callback)
            heard |= news
            if news or timezone.now() >= next_call:
                with suppress(*NO_ANSWER):  # The transcript shows it.
                    self._advance(attempt)
                next_call = timezone.now() + (
                    schedule.VERIFY_GAP if attempt.claimed_at else schedule.SHORTEST_GAP
                )

    def confirmed_steps(self, attempt: PaymentAttempt) -> set[TrialStep]:
        """For a paid trial, this verifies again and makes an inquiry, since recovery rests on those."""
        passed: dict[TrialStep, object] = {
            "open": attempt.sessions,
            "callback": any(each.callbacks for each in attempt.sessions if each.state == SessionState.TAKEN),
        }
        if attempt.outcome == Outcome.PAID:
            purchase = attempt.read_sessions().get(state=SessionState.TAKEN).purchase()
            passed["verify"], passed["repeat"] = (
                True,
                isinstance(self._ask("verify", purchase, attempt), Paid),
            )
            can_inquire = self.bank.can_inquire(purchase)
            passed["inquiry"] = can_inquire and self._ask("inquire", purchase, attempt) is Inquiry.PAID
        return {step for step, has_passed in passed.items() if has_passed}

    def problem_with_cancel(self, attempt: PaymentAttempt) -> str | None:
        """This also asks about it as about a customer who walked away, whose order must not stay held either."""
        if attempt.outcome != Outcome.UNPAID:
            return f"The payment ended as {attempt.status}, so it shows nothing about a cancel."
        session = attempt.read_sessions().filter(state=SessionState.UNPAID).last()
        if session is None or not session.callbacks:
            return "No callback said that the payment was cancelled."
        purchase = replace(session.purchase(), data=session.opening_data or {})
        if not self.bank.can_inquire(purchase):
            return None
        answer = self._ask("inquire", purchase, attempt)
        if answer is Inquiry.PAID:  # At some gateways only a verify tells.
            answer = self._ask("verify", purchase, attempt)
        if isinstance(answer, Paid):
            return "The gateway has kept money for the cancelled payment. Return it from the gateway's panel."
        if answer is None:
            return "The gateway does not say that the payment was never made, so such an order may stay held."
        return None

    def sum_up(self, steps: set[TrialStep]) -> None:
        assumed = {**_ASSUMED, **self.bank.assumptions}
        if self.bank.verify_within:
            assumed["The gateway returns money that is not verified."] = None
        if self.national_id:
            assumed["Another person's card is refused. Run this again, and try to pay with one."] = None
        for heading, is_confirmed in (
            ("This payment has confirmed:", True),
            ("It has not confirmed:", False),
        ):
            lines = [f"  - {text}" for text, step in assumed.items() if (step in steps) == is_confirmed]
            self.say("\n".join(["", heading, *(lines or ["  - Nothing."])]))

    def _ask(self, method: str, purchase: Purchase, attempt: PaymentAttempt) -> object:
        with self._showing_calls() as wait, suppress(*NO_ANSWER):
            return calls.ask(self.bank, method, purchase, wait=wait, attempt=attempt)
        return None

    def _advance(self, attempt: PaymentAttempt) -> None:
        with self._showing_calls() as wait:
            checkout.sync(attempt.by(Route.SYNC), wait)

    @contextmanager
    def _showing_calls(self) -> Iterator[Wait]:
        try:
            yield Wait.shop(self.account, bypasses_breaker=True)
        finally:
            while self.unsaid:
                self._show(*self.unsaid.pop(0))

    def _show(self, request: requests.Request, response: Response | str) -> None:
        hidden = [self.national_id, *(secret.value for secret in self.bank.secret_values())]
        sent = request.prepare()
        is_form = request.files or isinstance(request.data, dict)  # As logins are.
        body = sent.body if isinstance(sent.body, bytes | str) and not is_form else ""
        self.say(f"> {sent.method} {transcript.of_body(sent.url, hidden)} {transcript.of_body(body, hidden)}")
        if isinstance(response, str):
            self.say(f"< no answer: {response}")
        else:
            self.say(f"< {response.status_code} {transcript.of_body(response.content, hidden)}")
