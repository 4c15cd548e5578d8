import logging
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urljoin, urlsplit

from django.conf import settings
from django.core.management import call_command
from django.core.management.base import BaseCommand, CommandError, CommandParser

from example_project.demo import stand_ins
from example_project.demo.seed import PASSWORD, USERNAME, seed
from example_project.shop.models import Product
from obh_django import accounts
from obh_django.testing.standalone import serve_shop

WELCOME = f"""
  Shop:   {{shop}}/
  Staff:  {{shop}}/admin/  ({USERNAME} / {PASSWORD})
  Banks:  {{stand_ins}}/  (what each bank has kept)
  Report: {{report}}
          (Saman's file for last month, which staff can compare with the books)

  The banks and OBH are stand-ins on this machine. Ctrl-C stops everything.

"""


class Command(BaseCommand):
    help = "Runs the stand-in banks and OBH, the shop and retry-pending, until Ctrl-C."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--state", type=Path, default=settings.BASE_DIR / "demo-obh.json")

    def handle(self, *args: Any, state: Path, **options: Any) -> None:
        return_url = accounts.get().return_url() or ""
        obh_port, shop_port = (
            free_port("OBH_BASE_URL", accounts.get().base_url()),
            free_port("OBH_RETURN_URL", return_url),
        )
        for number in (signal.SIGINT, signal.SIGTERM):  # A background job starts with SIGINT ignored.
            signal.signal(number, signal.default_int_handler)
        call_command("migrate", verbosity=0)
        is_first_run = not Product.objects.exists()
        if is_first_run:
            state.unlink(missing_ok=True)

        with suppress(KeyboardInterrupt), ExitStack() as stack:
            obh = stack.enter_context(serve_shop(urljoin(return_url, ".."), obh_port, state=state))
            obh.add_service(stand_ins.HOSTED)
            os.environ.update(stand_ins.environment(obh))
            if is_first_run:
                self.stdout.write("Seeding the shop with payments since the start of last month...")
                logging.disable()  # The seeded trouble is deliberate.
                seed(obh)
            children = []
            for command in (
                ["runserver", f"127.0.0.1:{shop_port}", "--noreload", "--insecure"],
                ["retry-pending", "--loop"],
            ):
                manage = [sys.executable, str(settings.BASE_DIR / "manage.py"), *command]
                children.append(stack.enter_context(subprocess.Popen(manage, stdout=subprocess.DEVNULL)))
                stack.callback(children[-1].terminate)

            announced = False
            while all(child.poll() is None for child in children):
                if not announced and is_listening(shop_port):
                    announced = True
                    shop, report = f"http://127.0.0.1:{shop_port}", stand_ins.last_months_report()
                    self.stdout.write(WELCOME.format(shop=shop, stand_ins=obh.url, report=report))
                    self.stdout.flush()
                time.sleep(0.2)
            raise CommandError("The shop or retry-pending stopped. Its error is above.")


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def free_port(setting: str, url: str) -> int:
    parts = urlsplit(url)
    if (parts.scheme, parts.hostname) != ("http", "127.0.0.1") or not parts.port:
        raise CommandError(f"The demo needs {setting} on http://127.0.0.1, as in .env.example.")
    if is_listening(parts.port):
        raise CommandError(f"Port {parts.port} is in use. Stop what is there, or change {setting} in .env.")
    return parts.port
