"""Starts the deployment of docs/production.md from the page's own files, around the README's project."""

import os
import re
import secrets
import shlex
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import pytest
import requests

from obh_django.testing.standalone import serve_shop
from tests.helpers import ROOT, free_port, wait_until
from tests.test_docs import ENV, README, add_blocks, run

pytestmark = pytest.mark.slow

GUIDE = (ROOT / "docs/production.md").read_text()
PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin"])
#: What Debian's own nginx.conf does, without its paths.
NGINX_CONF = """
daemon off;
pid nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
    include etc/nginx/sites-enabled/shop;
}
"""


class Server:
    """The guide's server, under the folder `root`, with free ports on loopback in place of its own."""

    def __init__(self, root, database):
        self.root, self.project, self.running = root, root / "srv/shop", ExitStack()
        https, self.pgbouncer_port = free_port(), free_port()
        self.url = f"https://127.0.0.1:{https}"
        self.changes = {
            "/srv/shop/.venv/bin": str(Path(sys.executable).parent),
            **{path: f"{root}{path}" for path in ("/srv/", "/etc/", "/var/")},
            "https://shop.example": self.url,
            "shop.example": "127.0.0.1",
            "Host $host": "Host $host:$server_port",
            "listen 80": f"listen 127.0.0.1:{free_port()}",
            "listen 443": f"listen 127.0.0.1:{https}",
            "8000": str(free_port()),
            "6432": str(self.pgbouncer_port),
            "host=127.0.0.1 port=5432 dbname=shop": database,
        }

    def install(self, bank_settings):
        for folder in ("srv/shop", "etc/ssl/shop", "var/run/postgresql", "var/log/postgresql"):
            (self.root / folder).mkdir(parents=True)
            (self.root / folder).chmod(0o777)
        run(sys.executable, "-m", "django", "startproject", "mysite", ".", cwd=self.project)
        run(sys.executable, "-m", "django", "startapp", "shop", cwd=self.project)
        add_blocks(README, self.project)
        for name, text in re.findall(r"```\w+\n# /(\S+)\n(.*?)```", GUIDE, re.S):
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            with (self.root / name).open("a") as file:
                file.write(self._changed(text))
        (self.root / "nginx.conf").write_text(NGINX_CONF)
        request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=shop -addext subjectAltName=IP:127.0.0.1"
        files = "-keyout privkey.pem -out fullchain.pem"
        run("openssl", *request.split(), *files.split(), cwd=self.root / "etc/ssl/shop")
        self.certificate = str(self.root / "etc/ssl/shop/fullchain.pem")

        own = dict(line.split("=") for line in (self.project / "shop.env").read_text().splitlines())
        self.env = ENV | own | {f"OBH_{name}": value for name, value in bank_settings.items()}
        self.env |= {"PYTHONPATH": str(ROOT), "HOME": str(self.root), "PATH": PATH}
        self.env |= {"REQUESTS_CA_BUNDLE": self.certificate, "no_proxy": "*"}

    def _changed(self, text):
        return re.sub("|".join(map(re.escape, self.changes)), lambda found: self.changes[found[0]], text)

    def manage(self, *arguments):
        return run(sys.executable, "manage.py", *arguments, cwd=self.project, env=self.env)

    def start(self, *command, **env):
        process = self.running.enter_context(subprocess.Popen(command, cwd=self.project, env=self.env | env))
        self.running.callback(process.terminate)
        return process

    def start_unit(self, name, **env):
        unit = (self.root / f"etc/systemd/system/{name}.service").read_text()
        return self.start(*shlex.split(re.search("^ExecStart=(.*)", unit, re.M)[1]), **env)

    def connect(self):
        """Through PgBouncer. None while it is not listening."""
        import psycopg

        login = {"user": "shop", "password": self.env["DATABASE_PASSWORD"], "dbname": "shop"}
        with suppress(psycopg.OperationalError):
            return psycopg.connect(
                host="127.0.0.1", port=self.pgbouncer_port, autocommit=True, prepare_threshold=None, **login
            )


@pytest.fixture
def database():
    """A new one, as PgBouncer names it."""
    if not os.environ.get("POSTGRES_URL"):
        pytest.skip("POSTGRES_URL is not set. Run this under .ci/with-servers.")
    for program in ("gunicorn", "nginx", "openssl", "pgbouncer"):
        if not shutil.which(program, path=PATH):
            pytest.skip(f"{program} is not installed.")
    psycopg, name = pytest.importorskip("psycopg"), f"obh_{secrets.token_hex(8)}"
    url = urlsplit(os.environ["POSTGRES_URL"])
    password = f" password={url.password}" if url.password else ""
    with psycopg.connect(url.geturl(), autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
        yield f"host={url.hostname} port={url.port or 5432} dbname={name} user={url.username}{password}"
        connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def server(database):
    # Not tmp_path, which the users of nginx and PgBouncer could not enter.
    with TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        server = Server(Path(folder), database)
        with server.running:
            yield server


@contextmanager
def other_traffic(server):
    """So that PgBouncer gives the statements of one client to different connections."""
    stop = threading.Event()

    def query():
        with server.connect() as connection:
            while not stop.is_set():
                connection.execute("SELECT pg_sleep(0.003)")

    with ThreadPoolExecutor(4) as pool:
        clients = [pool.submit(query) for _ in range(4)]
        try:
            yield
        finally:
            stop.set()
    for client in clients:
        client.result()


def test_the_guides_deployment_takes_payments(server):
    banks = server.running.enter_context(serve_shop(f"{server.url}/obh/", 0))
    zarinpal = banks.banks["zarinpal"]
    server.install(zarinpal.settings())
    not_root = ["--user", "nobody"] if os.geteuid() == 0 else []
    server.start("pgbouncer", "--quiet", *not_root, server.root / "etc/pgbouncer/pgbouncer.ini")
    server.start("nginx", "-p", server.root, "-c", "nginx.conf", "-e", "stderr")
    sql = server.running.enter_context(wait_until(server.connect))
    server.manage("makemigrations", "shop")
    server.manage("migrate")
    server.manage("collectstatic", "--no-input")
    sql.execute("INSERT INTO shop_order (total, is_paid) SELECT 250000, false FROM generate_series(1, 3)")

    # The loops must also survive PgBouncer in a shop that has left Django's cursors as they are.
    (server.project / "mysite/with_cursors.py").write_text(
        'from mysite.settings import *\nDATABASES["default"]["DISABLE_SERVER_SIDE_CURSORS"] = False\n'
    )
    processes = [server.start_unit("shop")]
    processes += [
        server.start_unit("retry-pending@", DJANGO_SETTINGS_MODULE="mysite.with_cursors") for _ in "12"
    ]

    browser = server.running.enter_context(requests.Session())
    browser.trust_env, browser.verify = False, server.certificate
    browser.headers["Referer"] = f"{server.url}/"

    def pay_at_the_bank(order):
        """Return the address of the callback."""
        page = f"{server.url}/orders/{order}/"
        wait_until(lambda: browser.get(page).status_code != 502)
        bank = browser.post(page, {"csrfmiddlewaretoken": browser.cookies["csrftoken"]})
        assert bank.url.startswith(zarinpal.url), bank.text
        return browser.post(bank.url, {"action": "pay"}, allow_redirects=False).headers["Location"]

    def paid_orders():
        return [pk for (pk,) in sql.execute("SELECT id FROM shop_order WHERE is_paid ORDER BY id")]

    with other_traffic(server):
        first, *others = map(pay_at_the_bank, (1, 2, 3))
        assert "Paid. Thank you!" in browser.get(first).text

        # These customers come back while the bank cannot verify, and close their tabs.
        zarinpal.faults.inject("lost_request", times=None, on="verify")
        for callback in others:
            assert browser.get(callback, allow_redirects=False).status_code == 302
        assert paid_orders() == [1]
        zarinpal.faults.clear()
        wait_until(lambda: paid_orders() == [1, 2, 3])

    assert zarinpal.kept() == 3 * 250_000
    assert [process.poll() for process in processes] == [None] * 3
    assert browser.get(f"{server.url}/static/obh_django/pages.css").ok
    checked = server.manage("obh_check")
    assert "callbacks are not redirected" in checked
    assert "it runs" in checked
