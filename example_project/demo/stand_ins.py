"""Leads the shop to the stand-ins."""

from obh_django import accounts, dates
from obh_django.testing.ledger import SERVICE_KEY, WEBHOOK_SECRET, Ledger
from obh_django.testing.server import StandIn

#: A second merchant account. It has no bank of its own, so it pays through hosted OBH.
HOSTED = "hosted"
ACCOUNTS = {HOSTED: Ledger().add_service(HOSTED)}


def environment(server: StandIn) -> dict[str, str]:
    """These replace what .env says of them, so that the demo never uses a real credential."""
    settings = {
        "BASE_URL": server.url,
        "SERVICE_KEY": SERVICE_KEY,
        "WEBHOOK_SECRET": WEBHOOK_SECRET,
        "SIMULATOR": "true",
        "BANK_PROXY": "",
        "ACCOUNTS": f"{__name__}.ACCOUNTS",
    }
    for bank in server.banks.values():
        settings |= bank.settings()
    return {f"OBH_{name}": value for name, value in settings.items()}


def url() -> str | None:
    """None unless this shop has the demo's settings."""
    return (
        accounts.get().base_url().removesuffix("api/v1") if accounts.further_accounts() is ACCOUNTS else None
    )


def last_months_report() -> str:
    """Where Saman's stand-in serves the file that a bank's panel would export."""
    month = dates.jalali(dates.last_month(jalali=True)[0])[:7]
    return f"{url()}control/report/saman.csv?month={month}"
