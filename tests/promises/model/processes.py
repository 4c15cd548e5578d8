"""Slow and dying processes. Each is a thread with its own connection, and only one of them runs at a time."""

import threading
from contextlib import ExitStack, contextmanager
from queue import SimpleQueue
from typing import NamedTuple
from unittest import mock

from django.db import connections, transaction

from obh_django.providers import http
from obh_django.signals import payment_completed
from tests.helpers import receiving


class Stop(NamedTuple):
    #: Before a "call" is sent, its "answer" is heard or a "write" is made; after the shop's "consent"
    #: to a verify; or inside a "receiver".
    point: str
    #: How many such points it passes first.
    skip: int = 0
    dies: bool = False


class _Killed(BaseException):
    pass


class Process(threading.Thread):
    def __init__(self, action):
        super().__init__(daemon=True)
        self.action, self.stop, self.is_dead, self.has_ended = action, None, False, False
        self.orders, self.news = SimpleQueue(), SimpleQueue()
        self.start()

    def go(self, stop=None):
        """Let it run until `stop`, or to its end."""
        self.orders.put(stop)
        if error := self.news.get(timeout=60):
            raise error

    def kill(self):
        self.is_dead = True
        if not self.has_ended:
            self.go()

    def run(self):
        self.stop, failure = self.orders.get(), None
        try:
            with ExitStack() as stack:
                for connection in connections.all():
                    stack.enter_context(connection.execute_wrapper(self._execute))
                self.action()
        except _Killed:
            pass
        except Exception as error:
            failure = error
        connections.close_all()
        self.has_ended = True
        self.news.put(failure)

    def reach(self, point):
        stop = self.stop
        if stop and stop.point == point and not self.is_dead:
            # It may die in a transaction. To wait in one would only block the others, as the races show.
            # A receiver is the exception, since its transaction must block nobody.
            is_in_a_transaction = any(each.in_atomic_block for each in connections.all())
            if is_in_a_transaction and not stop.dies and point != "receiver":
                return
            self.stop = stop._replace(skip=stop.skip - 1)
            if stop.skip == 0 and stop.dies:
                self.is_dead = True
            elif stop.skip == 0:
                self.news.put(None)
                self.stop = self.orders.get()
        if self.is_dead:  # At every later point too, so that no `finally` can tidy up.
            raise _Killed

    def _execute(self, execute, sql, *args):
        self.reach("write" if sql.startswith(("INSERT", "UPDATE", "DELETE")) else "read")
        return execute(sql, *args)


def reach(point):
    if isinstance(process := threading.current_thread(), Process):
        process.reach(point)


@contextmanager
def stoppable():
    """Lets a process stop at its calls, before its transactions, and in a receiver of `payment_completed`."""
    with (
        mock.patch.object(http, "exchange", _exchange),
        mock.patch.object(transaction.Atomic, "__enter__", _begin),
        receiving(payment_completed, _receive),
    ):
        yield


def _receive(**kwargs):
    reach("receiver")


def _begin(block, real=transaction.Atomic.__enter__):
    reach("write")
    real(block)


def _exchange(*args, real=http.exchange, **kwargs):
    reach("call")
    try:
        return real(*args, **kwargs)
    finally:
        reach("answer")
