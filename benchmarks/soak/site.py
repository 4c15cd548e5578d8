"""The shop's processes: gunicorn with four workers of four threads, and any `retry-pending` loops."""

import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time
from contextlib import suppress
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Self

from django.core.management import call_command

from benchmarks.browser import Browser, Dropped
from benchmarks.soak import clock

WSGI = "benchmarks.soak.shop.wsgi"


class Site:
    def __init__(self, port: int, loops: int) -> None:
        gunicorn = f"-m gunicorn {WSGI} -b 127.0.0.1:{port} -w 4 --threads 4 --preload --log-level=critical"
        self.browser, self.loops = Browser(port), loops
        #: When each web worker was killed.
        self.web_kills: list[float] = []
        self.loop_kills = 0
        #: A loop ended without being killed.
        self.has_lost_a_loop = False
        self._master = subprocess.Popen([sys.executable, *gunicorn.split()], start_new_session=True)
        self._running: list[BaseProcess] = []

    def __enter__(self) -> Self:
        try:
            multiprocessing.set_forkserver_preload([WSGI])
            for _ in range(self.loops):
                self._start_loop()
            for _ in range(600):
                with suppress(Dropped):
                    self.browser.get("/")
                    return self
                time.sleep(0.1)
            raise RuntimeError("The shop did not start.")
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *exc_info: object) -> None:
        self.stop_loops()
        os.killpg(self._master.pid, signal.SIGKILL)
        self._master.wait()

    def kill_something(self) -> None:
        workers = Path(f"/proc/{self._master.pid}/task/{self._master.pid}/children").read_text().split()
        if workers and (not self.loops or random.random() < 0.7):
            self.web_kills.append(clock.now())
            with suppress(ProcessLookupError):
                os.kill(int(random.choice(workers)), signal.SIGKILL)
        elif self.loops:
            self._kill_loop()
            self._start_loop()
            self.loop_kills += 1

    def stop_loops(self) -> None:
        while self._running:
            self._kill_loop()

    def _kill_loop(self) -> None:
        loop = self._running.pop(0)
        loop.kill()
        loop.join()
        self.has_lost_a_loop |= loop.exitcode != -signal.SIGKILL

    def _start_loop(self) -> None:
        context = multiprocessing.get_context("forkserver")
        loop = context.Process(target=call_command, args=("retry-pending", "--loop", "-v0"))
        loop.start()
        self._running.append(loop)
