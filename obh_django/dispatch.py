"""Django's signal, kept from two things that would let a receiver's writes happen twice."""

import asyncio
import inspect
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from typing import Any
from weakref import WeakValueDictionary

from asgiref.sync import iscoroutinefunction
from django.dispatch import Signal

Receiver = Callable[..., Any]


@dataclass
class _Turns:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    has_failed: bool = False


_turns: ContextVar[_Turns] = ContextVar("obh_turns")


class PaymentSignal(Signal):
    def __init__(self) -> None:
        super().__init__()
        self._by_name: WeakValueDictionary[Hashable, Receiver] = WeakValueDictionary()

    def connect(
        self, receiver: Receiver, sender: Any = None, weak: bool = True, dispatch_uid: Hashable | None = None
    ) -> None:
        self._drop_stale_copy(receiver, sender, dispatch_uid)
        if iscoroutinefunction(receiver):
            super().connect(_in_turn(receiver), sender, False, dispatch_uid or receiver)
        else:
            super().connect(receiver, sender, weak, dispatch_uid)

    def disconnect(
        self, receiver: Receiver | None = None, sender: Any = None, dispatch_uid: Hashable | None = None
    ) -> bool:
        uid: Any = dispatch_uid or (receiver if iscoroutinefunction(receiver) else None)
        return super().disconnect(receiver, sender, uid)

    def send(self, sender: Any, **named: Any) -> list[tuple[Receiver, Any]]:
        token = _turns.set(_Turns())
        try:
            return super().send(sender, **named)
        finally:
            _turns.reset(token)

    def _drop_stale_copy(self, receiver: Receiver, sender: Any, dispatch_uid: Hashable | None) -> None:
        """An import that fails halfway leaves its receivers connected, and the next one connects them again."""
        function = inspect.unwrap(receiver)
        if inspect.isfunction(receiver) and inspect.isfunction(function):
            name = (function.__module__, function.__qualname__, function.__code__.co_firstlineno, id(sender))
            earlier = self._by_name.get(name)
            if earlier and inspect.unwrap(earlier).__globals__ is not function.__globals__:
                self.disconnect(earlier, sender, dispatch_uid)
            self._by_name[name] = receiver


def _in_turn(receiver: Receiver) -> Receiver:
    """Django runs async receivers side by side, so one could write on after another's rollback."""

    @wraps(receiver)
    async def wait_then_receive(**named: Any) -> Any:
        turns = _turns.get(None) or _Turns()
        async with turns.lock:
            if turns.has_failed:
                return None
            try:
                return await receiver(**named)
            except BaseException:
                turns.has_failed = True
                raise

    return wait_then_receive
