from obh_django import providers, validation
from obh_django.providers import Hosted
from obh_django.providers.values import Gateway
from obh_django.services import calls
from obh_django.services.calls import Patience
from obh_django.services.outages import InOutage


def list_gateways(*, account: str | None = None) -> list[Gateway]:
    """The account's banks, with no call. For a hosted account, what OBH offers in the current environment."""
    merchant = validation.account(account)
    providers.validate(merchant)
    if not (banks := providers.banks_of(merchant)):
        obh = Hosted(merchant)
        return calls.run(calls.ask(obh, obh.gateways, Patience.full(merchant, InOutage.PROBE)))
    defaults = [bank.code for bank in providers.default_banks(merchant)]
    return [
        Gateway(
            code=bank.code,
            name=bank.name,
            display_name=bank.persian_name,
            description="",
            kind=bank.kind,
            requires_customer_mobile=bank.needs_mobile,
            min_amount=bank.min_amount,
            is_default=[bank.code] == defaults[:1],
            environment=merchant.environment(),
        )
        for bank in banks
    ]
