"""Starts the smallest and the largest deployment of docs/production.md, around the README's shop."""

import json
import os
import re
import shlex
import shutil
import sqlite3
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from obh_django.testing.standalone import serve_shop
from tests.helpers import ROOT, free_port, wait_until
from tests.outside import run
from tests.recipes.readme_shop import ENV, Customer, add_blocks, make_shop, manage, section, serving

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
#: A row for each fulfilment, so that a second would show.
SHIPPING = """
```python
# shop/models.py
class Shipment(models.Model):
    order = models.ForeignKey(Order, models.PROTECT)
```
```python
# shop/views.py
from pathlib import Path


@receiver(payment_completed)
def ship(attempt, **kwargs):
    attempt.order.shipment_set.create()
    if Path("fail-once").exists():
        Path("fail-once").unlink()
        raise ConnectionError("The warehouse is closed.")
```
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
        make_shop(self.project)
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
        self.env |= {"HOME": str(self.root), "PATH": PATH}
        self.env |= {"REQUESTS_CA_BUNDLE": self.certificate}

    def _changed(self, text):
        return re.sub("|".join(map(re.escape, self.changes)), lambda found: self.changes[found[0]], text)

    def manage(self, *arguments):
        return manage(self.project, *arguments, env=self.env)

    def start(self, *command, **env):
        return self.running.enter_context(serving(*command, cwd=self.project, env=self.env | env))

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


def require(*programs):
    for program in programs:
        if not shutil.which(program, path=PATH):
            pytest.skip(f"{program} is not installed.")


@pytest.fixture
def server(postgres):
    require("gunicorn", "nginx", "openssl", "pgbouncer")
    database = f"host={postgres.hostname} port={postgres.port or 5432} dbname={postgres.path[1:]}"
    database += f" user={postgres.username}" + (f" password={postgres.password}" if postgres.password else "")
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


def test_one_web_process_fulfils_once_after_lost_answers_and_after_a_failed_receiver(tmp_path):
    require("gunicorn")
    project, address = make_shop(tmp_path), f"127.0.0.1:{free_port()}"
    add_blocks(SHIPPING, project)
    migrate, gunicorn = re.findall(
        r"^(?:python|gunicorn) .*", section("docs/production.md", "One web process"), re.M
    )

    with ExitStack() as running:
        zarinpal = running.enter_context(serve_shop(f"http://{address}/obh/", 0)).banks["zarinpal"]
        env = ENV | {f"OBH_{name}": value for name, value in zarinpal.settings().items()}
        env |= {"OBH_RETURN_URL": f"http://{address}/obh/return/", "OBH_SIMULATOR": "true"}
        env |= {"PATH": PATH, "HOME": str(tmp_path), "GUNICORN_CMD_ARGS": f"--bind {address}"}
        manage(project, "makemigrations", "shop", env=env)
        run(*migrate.split(), cwd=project, env=env)
        sql = running.enter_context(
            closing(sqlite3.connect(project / "db.sqlite3", 20, isolation_level=None))
        )
        sql.execute("INSERT INTO shop_order (total, is_paid) VALUES (250000, false), (250000, false)")
        running.enter_context(serving(*gunicorn.split(), cwd=project, env=env))
        customer = running.enter_context(Customer())

        def shipped():
            return [pk for (pk,) in sql.execute("SELECT order_id FROM shop_shipment ORDER BY order_id")]

        def come_back_and_close_the_tab(order):
            callback = customer.pay(f"http://{address}/orders/{order}/")
            came_back[order] = time.monotonic()
            assert customer.get(callback, allow_redirects=False).status_code == 302

        came_back, seconds = {}, {}
        zarinpal.faults.inject("lost_answer", times=None, on="verify")
        come_back_and_close_the_tab(1)
        zarinpal.faults.clear()
        (project / "fail-once").touch()
        come_back_and_close_the_tab(2)
        assert (shipped(), zarinpal.kept(), (project / "fail-once").exists()) == ([], 500_000, False)

        def are_both_shipped():
            for order in shipped():
                seconds.setdefault(order, round(time.monotonic() - came_back[order], 1))
            return len(seconds) == 2

        wait_until(are_both_shipped, seconds=120)
        print("Seconds from each order's callback to its fulfilment:", seconds)
        left = json.loads(manage(project, "retry-pending", "--dry-run", "--json", env=env))
        assert (left["backlog"], left["needing_review"]) == (0, 0)  # The shop would refuse a second signal.
        assert shipped() == [1, 2]
        assert sql.execute("SELECT is_paid FROM shop_order").fetchall() == [(1,), (1,)]


def test_the_busy_shops_deployment_takes_payments(server):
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

    browser = server.running.enter_context(Customer())
    browser.verify = server.certificate

    def paid_orders():
        return [pk for (pk,) in sql.execute("SELECT id FROM shop_order WHERE is_paid ORDER BY id")]

    with other_traffic(server):
        first, *others = [browser.pay(f"{server.url}/orders/{order}/") for order in (1, 2, 3)]
        assert "Paid. Thank you!" in browser.get(first).text

        # These customers come back while the gateway cannot verify, and close their tabs.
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
