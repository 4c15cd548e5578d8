import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

import psycopg

#: The example's settings, as in production.
QUIET = {"ENV_FILE": ".env.example", "DEBUG": "false", "LOG_LEVEL": "ERROR"}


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
