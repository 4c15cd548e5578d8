import os
import socket
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

import psycopg

from obh_django.testing.ledger import SERVICE_KEY, WEBHOOK_SECRET
from obh_django.testing.server import StandIn

MOBILE = "09123456789"
#: The example's settings, as in production.
QUIET = {"ENV_FILE": ".env.example", "DEBUG": "false", "no_proxy": "*", "OBH_ACCOUNTS": ""}


@contextmanager
def new_database(kind: str) -> Iterator[str]:
    """Yield the URL of an empty "sqlite" or "postgresql" database."""
    if kind == "sqlite":
        with TemporaryDirectory() as folder:
            yield f"sqlite:///{Path(folder) / 'db.sqlite3'}"
        return
    server, name = os.environ["POSTGRES_URL"], f"obh_{uuid4().hex}"
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
        try:
            yield f"{server.rpartition('/')[0]}/{name}"
        finally:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def seconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    """Print it as docs/performance.md has it."""
    head, *body = (
        "| " + " | ".join(f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row) + " |"
        for row in (header, *rows)
    )
    print("", head.replace("|  |", "| |"), "|---" * len(header) + "|", *body, "", sep="\n", flush=True)


def environment(server: StandIn, *, hosted: bool) -> dict[str, str]:
    """Every address and credential, so that none from the caller's own environment is used."""
    settings = {
        name: "" if hosted and not name.endswith("_URL") else value
        for bank in server.banks.values()
        for name, value in bank.settings().items()
    }
    settings |= {
        "BASE_URL": server.url,
        "SERVICE_KEY": SERVICE_KEY,
        "WEBHOOK_SECRET": WEBHOOK_SECRET,
        "RETURN_URL": server.ledger.return_urls[0],
        "SIMULATOR": "true",
        **dict.fromkeys(("BANK_PROXY", "GATEWAYS", "REPORTS"), ""),
    }
    return {f"OBH_{name}": value for name, value in settings.items()}
