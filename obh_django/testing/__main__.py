"""Serves a stand-in OBH on loopback, until Ctrl-C."""

import argparse
import sys
from contextlib import suppress
from pathlib import Path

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
    options = parser.parse_args()

    try:
        server = serve_shop(options.shop, options.port, state=options.state)
    except (OSError, OverflowError) as error:
        sys.exit(f"Cannot start on port {options.port}: {error}")
    server.latency, server.faults.rate = options.latency, options.fault_rate
    with server, suppress(KeyboardInterrupt):
        print(f"A stand-in OBH is serving the shop at {options.shop}. Give the shop these settings:")
        print(f"OBH_BASE_URL={server.url}\nOBH_SERVICE_KEY={SERVICE_KEY}")
        print(f"OBH_WEBHOOK_SECRET={WEBHOOK_SECRET}", flush=True)
        server.closing.wait()


if __name__ == "__main__":
    main()
