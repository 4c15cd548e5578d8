"""Serves a stand-in OBH and stand-in banks on loopback, until Ctrl-C."""

import argparse
import sys
from contextlib import suppress
from pathlib import Path

from django.utils.module_loading import import_string

from obh_django.testing.banks import StandInBank, built_in
from obh_django.testing.ledger import SERVICE_KEY, WEBHOOK_SECRET
from obh_django.testing.standalone import serve_shop


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m obh_django.testing", description=__doc__)
    add = parser.add_argument
    add("--port", type=int, default=8001, help="default 8001; 0 picks a free one")
    add(
        "--shop",
        default="http://127.0.0.1:8000/obh/",
        metavar="URL",
        help="where obh_django.urls is included",
    )
    add("--latency", type=float, default=0, metavar="SECONDS", help="wait this long before each answer")
    add("--fault-rate", type=float, default=0, metavar="SHARE", help="spoil this share of calls, from 0 to 1")
    add("--state", type=Path, metavar="FILE", help="keep payments here between runs")
    add(
        "--bank",
        action="append",
        default=[],
        type=_bank,
        help="also print this bank's settings: its code, or the dotted path of a stand-in; may be repeated",
    )
    options = parser.parse_args()

    try:
        server = serve_shop(options.shop, options.port, state=options.state, further_banks=options.bank)
    except (OSError, OverflowError) as error:
        sys.exit(f"Cannot start on port {options.port}: {error}")
    server.latency, server.faults.rate = options.latency, options.fault_rate
    settings = {"BASE_URL": server.url, "SERVICE_KEY": SERVICE_KEY, "WEBHOOK_SECRET": WEBHOOK_SECRET}
    if options.bank:
        settings |= {"SIMULATOR": "true", "RETURN_URL": server.ledger.return_urls[0]}
    for bank in options.bank:
        settings |= server.banks[bank.code].settings()
    with server, suppress(KeyboardInterrupt):
        print(f"A stand-in OBH is serving the shop at {options.shop}. Give the shop these settings:")
        print("\n".join(f"OBH_{name}={value}" for name, value in settings.items()), flush=True)
        server.closing.wait()


def _bank(name: str) -> type[StandInBank]:
    banks = {bank.code: bank for bank in built_in()}
    try:
        bank = banks.get(name) or import_string(name)
    except ImportError as error:
        raise argparse.ArgumentTypeError(
            f"choose from {', '.join(banks)}, or name a stand-in ({error})"
        ) from None
    if not (isinstance(bank, type) and issubclass(bank, StandInBank)):
        raise argparse.ArgumentTypeError(f"{name} is not a subclass of StandInBank")
    return bank


if __name__ == "__main__":
    main()
