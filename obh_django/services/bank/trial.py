"""The go-live trial: one real payment, whose calls this process makes, so that it can show them."""

import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import requests
from django.utils import timezone

from obh_django import transcript, validation
from obh_django.accounts import Account
from obh_django.models import Origin, PaymentAttempt, Route, SessionState, schedule
from obh_django.providers import Paid, Response, registry
from obh_django.services import calling, drafts, progress
from obh_django.services.calling import NO_ANSWER, Budget
from obh_django.services.transactions import write_alias

#: Card networks have a minimum of their own, which no bank's guide states.
SMALLEST_AMOUNT = 10_000
POLL_SECONDS = 0.5


class Trial:
    def __init__(self, account: Account, bank: str, say: Callable[[str], None]) -> None:
        self.account, self.say = replace(account, listener=self._show_call), say
        self.bank = registry.installed(bank)(self.account)

    def open(self, *, amount: str | None, mobile: str | None) -> PaymentAttempt:
        banks = registry.validate(self.account)
        if not self.bank.config.is_set():
            self.bank.validate()
        details = validation.Details(
            account=self.account,
            amount=validation.amount(amount or max(SMALLEST_AMOUNT, self.bank.min_amount or 0)),
            description="Go-live trial",
            gateway=self.bank.code,
            customer_mobile=validation.customer_mobile(mobile),
        )
        attempt = drafts.build(validation.identify(f"obh-check-{secrets.token_hex(4)}"), details, None, banks)
        attempt.is_trial, attempt.reports_to_obh = True, False
        attempt.save(using=write_alias())
        self._advance(attempt)
        return attempt

    def follow(self, attempt: PaymentAttempt) -> None:
        """Wait for the callback, which the web server records, and act on it here."""
        heard: set[str] = set()
        next_call = timezone.now() + schedule.SOON
        while attempt.is_open:
            time.sleep(POLL_SECONDS)
            attempt.reload()
            news = {
                each.detail for each in attempt.read_sessions() if each.detail.startswith("Callback")
            } - heard
            for callback in news:
                self.say(callback)
            heard |= news
            if news or timezone.now() >= next_call:
                with suppress(*NO_ANSWER):  # The transcript shows it.
                    self._advance(attempt)
                next_call = timezone.now() + (schedule.AT_ONCE if attempt.claimed_at else schedule.SOON)

    def can_verify_again(self, attempt: PaymentAttempt) -> bool:
        """Recovery from a lost answer rests on the bank saying yes a second time."""
        purchase = attempt.read_sessions().get(state=SessionState.TAKEN).purchase()
        with suppress(*NO_ANSWER):
            budget = Budget.customer(self.account, insists=True)
            return isinstance(
                calling.run(calling.ask(self.bank, "verify", purchase, budget=budget, attempt=attempt)), Paid
            )
        return False

    def _advance(self, attempt: PaymentAttempt) -> None:
        progress.sync(attempt, Origin(route=Route.SYNC), Budget.customer(self.account, insists=True))

    def _show_call(self, request: requests.Request, response: Response | str) -> None:
        hidden = [secret.value for secret in self.bank.secret_values()]
        sent = request.prepare()
        is_form = request.files or isinstance(request.data, dict)  # As logins are.
        body = sent.body if isinstance(sent.body, bytes | str) and not is_form else ""
        self.say(f"> {sent.method} {transcript.of_body(sent.url, hidden)} {transcript.of_body(body, hidden)}")
        if isinstance(response, str):
            self.say(f"< no answer: {response}")
        else:
            self.say(f"< {response.status_code} {transcript.of_body(response.content, hidden)}")
