from typing import Any
from urllib.parse import urljoin

from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import BaseCommand, CommandError
from django.urls import reverse

from obh_django import accounts, services
from obh_django.exceptions import CheckoutError
from obh_django.providers import Hosted
from obh_django.services import calls
from obh_django.templatetags.obh import rials


class Command(BaseCommand):
    help = "Asks OBH whether this site's key works and what it offers. Creates nothing."

    def handle(self, *args: Any, **options: Any) -> None:
        try:
            self.show_settings()
            # A read comes first: a retired API answers it with 410, but the gateway list with a bare 404.
            obh = Hosted(accounts.get())
            calls.run(calls.ask(obh, obh.ping, calls.Patience.full(obh.account)))
            self.line("Service key", self.style.SUCCESS("accepted"))
            self.show_gateways()
        except (CheckoutError, ImproperlyConfigured) as error:
            raise CommandError(error, returncode=1 if getattr(error, "retryable", False) else 2) from None

    def show_settings(self) -> None:
        accounts.get().service_key()
        return_path = reverse("obh:return")
        return_url = accounts.get().return_url() or f"https://<your site>{return_path}"
        has_secret = bool(accounts.get().webhook_secrets())
        self.line("OBH", accounts.get().base_url())
        self.line(
            "Environment", "test (no real money moves)" if accounts.get().simulator() else "live (real money)"
        )
        self.line(
            "Return URL",
            f"{return_url} (register it with OBH{'' if accounts.get().return_url() else ' as the default'})",
        )
        self.line("Webhook URL", f"{urljoin(return_url, '../webhook/')} (register it with OBH)")
        self.line("Webhook secret", "set" if has_secret else "not set, so webhooks are refused")

    def show_gateways(self) -> None:
        gateways = services.list_gateways()
        if not gateways:
            raise CommandError(
                f"OBH offers this service no {accounts.get().environment()} gateway. Ask OBH to enable one."
            )
        for gateway in gateways:
            notes = [
                gateway.name,
                "the default" if gateway.is_default else "",
                "needs the customer's mobile" if gateway.requires_customer_mobile else "",
                f"from {rials(gateway.min_amount)}" if gateway.min_amount else "",
            ]
            self.line("Gateway", f"{gateway.code}: {', '.join(filter(None, notes))}")

    def line(self, label: str, value: str) -> None:
        self.stdout.write(f"{label + ':':<16}{value}")
