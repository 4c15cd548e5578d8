import re
import sys
from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import urljoin, urlsplit
from uuid import uuid4

import requests
from django.conf import settings
from django.core import mail
from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import DatabaseError
from django.test import Client
from django.urls import NoReverseMatch, get_script_prefix, reverse

from obh_django import accounts, checks, conf, services, validation
from obh_django.accounts import Account
from obh_django.amounts import rials
from obh_django.exceptions import CheckoutError
from obh_django.management.trial import Trial
from obh_django.models import Outcome, PaymentAttempt
from obh_django.providers import Bank, registry
from obh_django.providers.bank import TrialStep
from obh_django.providers.obh import Finance, Hosted
from obh_django.providers.provider import Provider
from obh_django.services import calls, monitoring
from obh_django.text import one_line


class Command(BaseCommand):
    help = (
        "Checks each account's settings, asks its providers whether they serve it, and says what to register. "
        "Without --pay it creates nothing. Exits with 2 if something must be mended, and 1 for other trouble."
    )

    def add_arguments(self, parser: CommandParser) -> None:
        add = parser.add_argument
        add(
            "--account",
            metavar="NAME",
            help="Check this account alone. Needed for one that a function gives.",
        )
        add(
            "--pay",
            type=str.lower,
            choices=list(registry.BANKS),
            help="Follow one real payment through this gateway, and then, if you wish, a cancelled one.",
        )
        add("--amount", metavar="RIALS", help="With --pay. The default is the smallest that a gateway takes.")
        add("--mobile", help="With --pay, for a gateway that needs the customer's mobile.")
        add("--national-id", help="With --pay. Only a card of this person should be able to pay.")

    def handle(self, *args: Any, **options: Any) -> None:
        self.failures: list[tuple[int, str]] = []
        self.run_step(
            lambda: self.pay(options) if options["pay"] else self.check_accounts(options["account"])
        )
        if self.failures:
            messages = dict.fromkeys(message for _status, message in self.failures)
            raise CommandError("\n".join(messages), returncode=max(self.failures)[0])

    def run_step(self, step: Callable[[], object]) -> None:
        """Note what goes wrong, and carry on, so that one run shows all the trouble."""
        try:
            step()
        except (CheckoutError, ImproperlyConfigured) as error:
            self.fail(str(error), 1 if getattr(error, "retryable", False) else 2)

    def check_accounts(self, name: str | None) -> None:
        chosen = [validation.account(name)] if name else accounts.listed()
        if not name and accounts.further_accounts() and not registry.in_use(chosen[0]):
            del chosen[0]  # Only the further accounts take payments.
        if not name and callable(accounts.further_accounts()):
            self.stdout.write(
                "OBH_ACCOUNTS is a function, so check each of its accounts with --account NAME."
            )
        for account in chosen:
            self.line("Account", account.name)
            for problem in (problems := checks.problems_of(account)):
                self.fail(str(problem.msg), 2)
            if not problems:
                self.run_step(partial(self.check_account, account))
            self.stdout.write("")
        self.line("Recovery", self.recovery_state())

    def recovery_state(self) -> str:
        try:
            problem = monitoring.worker_problem(monitoring.last_pass())
        except DatabaseError:
            return "unknown, since the database cannot be read. Run migrate."
        if not problem:
            return self.style.SUCCESS("it runs")
        if conf.auto_retry():
            advice = (
                "A web process starts it at its first request, so open a page of the shop and check again."
            )
        else:
            advice = "OBH_AUTO_RETRY is off, so keep retry-pending running."
        return self.style.WARNING(f"{problem} {advice}")

    def check_account(self, account: Account) -> None:
        registry.validate(account)
        self.line("Environment", "test (no real money moves)" if account.simulator() else "live (real money)")
        if banks := registry.banks_of(account):
            self.check_banks(account, banks)
        else:
            self.check_hosted(account)

    def check_way_back(self, account: Account) -> None:
        """A callback that does not reach the app is a paid customer who is never served."""
        url = account.site_url(f"callback/{uuid4()}/")
        if _is_stopped_in_maintenance(urlsplit(url).path):
            problem = "In maintenance mode the shop would turn away customers who have paid."
            pattern = f"^{_app_path(urlsplit(account.site_url('')).path)}"
            self.fail(f"{problem} Add {pattern!r} to MAINTENANCE_MODE_IGNORE_URLS.", 2)
        try:
            status, location = _post_callback(url, account.timeout())
        except requests.RequestException as error:
            problem = f"not tested, since this server cannot reach the shop ({type(error).__name__})"
            return self.line("The way back", self.style.WARNING(problem))
        if status == 404:  # The app's answer about a session that does not exist.
            self.line("The way back", self.style.SUCCESS("callbacks are not redirected"))
        elif location:
            # A browser follows a redirect with a GET, which drops all that the gateway had posted.
            target = one_line(location, 200).partition("callback/")[0]
            problem = (
                f"The shop redirects callbacks to {target}, which empties them, so no payment can be taken."
            )
            self.fail(
                f"{problem} Set {account.label('RETURN_URL')} to the address that needs no redirect.", 2
            )
        elif status == 503:
            problem = (
                "The shop answers a callback with HTTP 503, as in maintenance mode or without its database."
            )
            self.fail(f"{problem} Exempt {account.site_url('')} from maintenance mode.", 1)
        else:
            self.fail(f"The shop answers a callback with HTTP {status}. Let every POST reach the app.", 1)

    def check_banks(self, account: Account, banks: list[Bank]) -> None:
        self.line("Domain", f"{urlsplit(account.site_url('')).hostname} (register it with each gateway)")
        self.line("Callback", f"{account.site_url('callback/')}<id>/ (where a gateway asks for one)")
        self.check_way_back(account)
        caller = (
            f"the proxy in {account.label('BANK_PROXY')}"
            if account.bank_proxy()
            else "each server that runs the shop or retry-pending"
        )
        self.line("IP addresses", f"register the public address of {caller}")
        order = ", ".join(bank.code for bank in registry.default_banks(account, banks))
        self.line("Tried in order", order or "none, so every checkout must name its gateway")
        for bank in banks:
            self.run_step(partial(self.ping, bank, bank.name, bank.base_url))
        if account.reports():
            self.run_step(partial(self.ping, Finance(account), "Reports to OBH", account.base_url()))
        else:
            self.line("Reports to OBH", "off")

    def check_hosted(self, account: Account) -> None:
        return_url = account.return_url() or f"https://<your site>{_return_path()}"
        webhook = "../webhook/" if account.name == accounts.DEFAULT else f"../webhook/{account.name}/"
        self.line("OBH", account.base_url())
        self.line(
            "Return URL",
            f"{return_url} (register it with OBH{'' if account.return_url() else ' as the default'})",
        )
        self.line("Webhook URL", f"{urljoin(return_url, webhook)} (register it with OBH)")
        self.line(
            "Webhook secret", "set" if account.webhook_secrets() else "not set, so webhooks are refused"
        )
        self.ping(Hosted(account), "Service key", "accepted")

        gateways = services.list_gateways(account=account.name)
        for gateway in gateways:
            notes = [
                gateway.name,
                "the default" if gateway.is_default else "",
                "needs the customer's mobile" if gateway.requires_customer_mobile else "",
                f"from {rials(gateway.min_amount)}" if gateway.min_amount else "",
            ]
            self.line("Gateway", f"{gateway.code}: {', '.join(filter(None, notes))}")
        if not gateways:
            self.fail(
                f"OBH offers this service no {account.environment()} gateway. Ask OBH to enable one.", 1
            )
        elif Hosted.default_gateway not in [gateway.code for gateway in gateways]:
            problem = f"OBH's default gateway, {Hosted.default_gateway}, is not offered, so checkouts fail."
            self.fail(f"{problem} Pass gateway={gateways[0].code!r} to each of them.", 1)

    def ping(self, provider: Provider, label: str, value: str) -> None:
        if not provider.defines("ping"):
            return self.line(label, f"{value} (its provider has no test of credentials, so try --pay)")
        calls.ask(provider, "ping", wait=calls.Wait.shop(provider.account, bypasses_breaker=True))
        self.line(label, f"{value} {self.style.SUCCESS('(it answers)')}")

    def pay(self, options: dict[str, Any]) -> None:
        trial = Trial(validation.account(options["account"]), options["pay"], self.say)
        self.say(
            f"A {trial.account.environment()} payment through {trial.bank.name}. Secrets and card data are removed."
        )
        details = {name: options[name] for name in ("amount", "mobile", "national_id")}
        attempt = trial.open(**details)
        self.follow(trial, attempt, f"pay {rials(attempt.amount)}")
        steps = trial.confirmed_steps(attempt)
        if attempt.outcome != Outcome.PAID:
            reasons = "".join(f" ({reason}: {detail})" for reason, detail in attempt.review_reasons.items())
            self.fail(f"The trial ended as {attempt.status}{reasons}, and does not count as paid.", 1)
            return trial.sum_up(steps)

        if "repeat" not in steps:
            self.fail(
                "The gateway did not confirm the payment a second time, so a lost answer would go to staff.",
                1,
            )
        self.say(f"Paid, as order {attempt.order_id}. It is in the admin, where it can be refunded.")
        try:
            if self.wants_to_cancel():
                steps |= self.cancel(trial, trial.open(**details))
        finally:  # Ctrl-C must not cost what the real payment has shown.
            trial.sum_up(steps)

    def wants_to_cancel(self) -> bool:
        reason = "A payment cannot show how the gateway speaks of one that was never made."
        if not sys.stdin.isatty():
            self.say(f"{reason} In a terminal, this command offers to follow a cancelled one too.")
            return False
        return not input(f"{reason} Follow a cancelled one too? [Y/n] ").strip().lower().startswith("n")

    def cancel(self, trial: Trial, attempt: PaymentAttempt) -> set[TrialStep]:
        self.follow(trial, attempt, "cancel on the gateway's page")
        if problem := trial.problem_with_cancel(attempt):
            self.fail(f"{problem} Its order is {attempt.order_id}.", 1)
            return set()
        self.say("Cancelled. Such an order can be paid again.")
        return {"cancel"}

    def follow(self, trial: Trial, attempt: PaymentAttempt, task: str) -> None:
        if attempt.is_open:
            self.say(f"Open this link, and {task}:\n\n    {attempt.checkout_url}\n")
            self.say("Waiting. After Ctrl-C, the shop finishes the payment by itself.")
            trial.follow(attempt)

    def fail(self, message: str, status: int) -> None:
        self.failures.append((status, message))
        self.line("Problem", self.style.ERROR(message))

    def line(self, label: str, value: str) -> None:
        self.say(f"{label + ':':<16}{value}")

    def say(self, text: str) -> None:
        self.stdout.write(text)
        self.stdout.flush()


def _return_path() -> str:
    try:
        return reverse("obh:return")
    except NoReverseMatch:  # A per-host URLconf may include it.
        return "/<where obh_django.urls is included>/return/"


def _post_callback(url: str, timeout: float) -> tuple[int, str]:
    """The status of the shop's answer, and where it redirects to."""
    fields, parts = {"obh_check": "1"}, urlsplit(url)
    answer: Any
    if hasattr(mail, "outbox"):  # In a test run the shop is this process, and nothing may leave the machine.
        answer = Client(raise_request_exception=False).post(
            _app_path(parts.path), fields, secure=True, headers={"Host": parts.netloc}
        )
    else:
        answer = requests.post(url, fields, timeout=timeout, allow_redirects=False)
    return answer.status_code, answer.headers.get("Location", "")


def _is_stopped_in_maintenance(path: str) -> bool:
    """Whether django-maintenance-mode would answer this path itself, on the day when it is switched on."""
    if "maintenance_mode.middleware.MaintenanceModeMiddleware" not in (settings.MIDDLEWARE or ()):
        return False
    exempt = getattr(settings, "MAINTENANCE_MODE_IGNORE_URLS", None) or ()
    return not any(re.match(getattr(each, "pattern", str(each)), _app_path(path)) for each in exempt)


def _app_path(path: str) -> str:
    """As Django's URLs see it, without the site's script prefix."""
    return "/" + path.removeprefix(get_script_prefix()).lstrip("/")
