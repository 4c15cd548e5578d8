"""Each web process runs the worker in one thread, so that a shop needs no process of its own for recovery."""

import atexit
import logging
import os
import threading
from datetime import datetime, timedelta
from typing import Any

from django.core import mail
from django.core.handlers.asgi import ASGIHandler
from django.core.handlers.wsgi import WSGIHandler
from django.db import connections
from django.utils import timezone

from obh_django import conf
from obh_django.logs import log
from obh_django.models import Heartbeat
from obh_django.services import monitoring
from obh_django.services.worker import PASS_SECONDS, Worker, due_attempts, due_reports, due_signals

WORKERS = 2
#: The work is left to another process that has made a pass within this time.
LATELY = timedelta(seconds=3 * PASS_SECONDS)
#: With nothing to do, the heartbeat is written only this often, since needless writes lock an SQLite shop's pages out.
IDLE_BEAT = timedelta(minutes=2)

#: By process id, since a thread does not survive a fork.
_started: dict[int, object] = {}


def start(sender: type, **kwargs: Any) -> None:
    """A receiver of `request_started`. It never raises, since that would fail the shop's page."""
    # A live test server has a real handler too. Both test runners give the mail module an outbox.
    is_served = (
        isinstance(sender, type)
        and issubclass(sender, WSGIHandler | ASGIHandler)
        and not hasattr(mail, "outbox")
    )
    ticket = object()
    if not is_served or _started.setdefault(os.getpid(), ticket) is not ticket:
        return
    try:
        if conf.auto_retry():
            stop = threading.Event()
            thread = threading.Thread(target=_keep_working, args=[stop], name="obh-recovery", daemon=True)
            thread.start()
            atexit.register(_stop, stop, thread)
    except Exception:
        log(logging.ERROR, "Recovery could not start in this process, so run retry-pending", exc_info=True)


def _stop(stop: threading.Event, thread: threading.Thread) -> None:
    stop.set()
    thread.join(2)


def _keep_working(stop: threading.Event) -> None:
    worker, our_beat, last_failure = Worker(workers=WORKERS, stop=stop), None, ""
    while not stop.wait(PASS_SECONDS):
        try:
            if _take_turn(our_beat):
                worker.begin_pass()
                worker.end_pass()
                our_beat = worker.beat_at
            last_failure = ""
        except Exception as error:
            if repr(error) != last_failure:  # A lasting failure is logged once.
                log(logging.ERROR, "Recovery failed, and will go on trying", exc_info=True)
            last_failure = repr(error)
        finally:
            connections.close_all()
    worker.wait(2)


def _take_turn(our_beat: datetime | None) -> bool:
    """Of processes that try at once, as after a restart, one wins. All together could use up the connections."""
    heartbeat = monitoring.last_pass()
    if heartbeat is None:
        return True
    return _is_pass_needed(heartbeat, our_beat) and monitoring.beat_unless_changed(heartbeat)


def _is_pass_needed(heartbeat: Heartbeat, our_beat: datetime | None) -> bool:
    """This only reads, once at most."""
    now = timezone.now()
    if abs(now - heartbeat.at) > IDLE_BEAT:
        return True
    # A process whose pass was refused may lack the shop's settings, so the work is not left to it.
    if heartbeat.at != our_beat and not heartbeat.refused and abs(now - heartbeat.at) < LATELY:
        return False
    first, *others = (due(now).order_by().values("pk") for due in (due_attempts, due_signals, due_reports))
    return first.union(*others, all=True).exists()
