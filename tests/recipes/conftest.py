import os
import secrets
from urllib.parse import urlsplit

import pytest


@pytest.fixture
def postgres():
    """The URL of a new database, in parts."""
    if not os.environ.get("POSTGRES_URL"):
        pytest.skip("POSTGRES_URL is not set. Run this under .ci/with-servers.")
    psycopg, name = pytest.importorskip("psycopg"), f"obh_{secrets.token_hex(8)}"
    with psycopg.connect(os.environ["POSTGRES_URL"], autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
        yield urlsplit(os.environ["POSTGRES_URL"])._replace(path=f"/{name}")
        connection.execute(f"DROP DATABASE {name} WITH (FORCE)")
