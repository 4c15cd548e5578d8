"""The example shop as it runs in production: a web server with several workers, and `retry-pending --loop`."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

from benchmarks.browser import Browser, Dropped

WORKERS = 2
#: Under ASGI every request has a connection of its own, so a crowd would use up PostgreSQL's 100 without a pool.
#: This leaves the loop the connections that the production guide allows it.
POOLED_CONNECTIONS = 64


class Site:
    """Gunicorn's workers each have `threads` threads. With None, uvicorn serves it instead."""

    def __init__(self, port: int, *, threads: int | None) -> None:
        if threads:
            server = f"gunicorn benchmarks.shop.wsgi -b 127.0.0.1:{port} --threads {threads} --preload"
            env = {"DATABASE_URL": os.environ["DATABASE_URL"] + "?conn_max_age=600"}
        else:
            server = f"uvicorn benchmarks.shop.asgi:application --port {port} --lifespan off"
            env = {"DATABASE_POOL_SIZE": str(POOLED_CONNECTIONS // WORKERS)}
        self.master = subprocess.Popen(
            [sys.executable, "-m", *server.split(), f"--workers={WORKERS}", "--log-level=critical"],
            env=os.environ | env,
        )
        self.loop = subprocess.Popen([sys.executable, "manage.py", "retry-pending", "--loop", "-v0"])
        self.browser = Browser(port)

    def __enter__(self) -> Self:
        try:
            for _ in range(120):
                with suppress(Dropped):
                    self.browser.get("/")
                    return self
                time.sleep(0.5)
            raise RuntimeError("The shop did not start.")
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *exc_info: object) -> None:
        """At once, since a worker may be waiting for a provider that hangs."""
        workers = self._workers()
        for process in (self.master, self.loop):
            process.kill()
            process.wait()
        for worker in workers:
            with suppress(ProcessLookupError):
                os.kill(worker, signal.SIGKILL)

    def _workers(self) -> list[int]:
        children = Path(f"/proc/{self.master.pid}/task/{self.master.pid}/children")
        return [int(pid) for pid in children.read_text().split()]
