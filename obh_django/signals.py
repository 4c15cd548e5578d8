"""The signals that tell the shop of its payments. docs/signals.md says when each is sent."""

import asyncio
import inspect
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from typing import Any
from weakref import WeakValueDictionary

from asgiref.sync import iscoroutinefunction
from django.apps import apps
from django.db.models.base import ModelBase
from django.dispatch import Signal

Receiver = Callable[..., Any]


@dataclass
class _Turns:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    has_failed: bool = False
    #: The receivers with a `sender` that have heard this signal.
    heard: set[Receiver] = field(default_factory=set)


_turns: ContextVar[_Turns] = ContextVar("obh_turns")


class PaymentSignal(Signal):
    """Django's signal, with an order's model as `sender`, and kept from letting a receiver's writes happen twice."""

    def __init__(self) -> None:
        super().__init__()
        self._by_name: WeakValueDictionary[Hashable, Receiver] = WeakValueDictionary()

    def connect(
        self, receiver: Receiver, sender: Any = None, weak: bool = True, dispatch_uid: Hashable | None = None
    ) -> None:
        self._drop_stale_copy(receiver, sender, dispatch_uid)
        wrapped = _in_turn(receiver) if iscoroutinefunction(receiver) else receiver
        if _names_orders(sender):
            super().connect(
                _only_for(sender, wrapped, receiver), None, False, (dispatch_uid or receiver, sender)
            )
        elif wrapped is not receiver:
            super().connect(wrapped, sender, False, dispatch_uid or receiver)
        else:
            super().connect(receiver, sender, weak, dispatch_uid)

    def disconnect(
        self, receiver: Receiver | None = None, sender: Any = None, dispatch_uid: Hashable | None = None
    ) -> bool:
        uid: Any = dispatch_uid or (receiver if iscoroutinefunction(receiver) else None)
        if _names_orders(sender):
            uid, sender = (dispatch_uid or receiver, sender), None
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
            whose = sender if isinstance(sender, str) else id(sender)
            name = (function.__module__, function.__qualname__, function.__code__.co_firstlineno, whose)
            earlier = self._by_name.get(name)
            if earlier and inspect.unwrap(earlier).__globals__ is not function.__globals__:
                self.disconnect(earlier, sender, dispatch_uid)
            self._by_name[name] = receiver


def _names_orders(sender: Any) -> bool:
    """As with Django's model signals, a sender is a model or its label."""
    if isinstance(sender, str):
        return True
    return isinstance(sender, ModelBase) and sender._meta.label != "obh_django.PaymentAttempt"  # type: ignore[attr-defined]


def _only_for(sender: type | str, receiver: Receiver, connected: Receiver) -> Receiver:
    """The attempt stores its order's model, so the receiver hears of an order that has been deleted too."""

    def is_wanted(named: dict[str, Any]) -> bool:
        model = apps.get_model(sender) if isinstance(sender, str) else sender
        attempt = named["attempt"]
        is_its_model = isinstance(attempt, model) or issubclass(attempt.order_class or object, model)
        # One that is connected for a model and for its parent too must not fulfil the order twice.
        heard = (_turns.get(None) or _Turns()).heard
        if connected in heard or not is_its_model:
            return False
        heard.add(connected)
        return True

    @wraps(receiver)
    def receive(**named: Any) -> Any:
        return receiver(**named) if is_wanted(named) else None

    @wraps(receiver)
    async def areceive(**named: Any) -> Any:
        return await receiver(**named) if is_wanted(named) else None

    return areceive if iscoroutinefunction(receiver) else receive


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


#: These are sent with `sender=PaymentAttempt`, `attempt` and `superseded`; `payment_refunded` also with `refund`.
payment_completed = PaymentSignal()
payment_failed = PaymentSignal()
payment_abandoned = PaymentSignal()
payment_needs_review = PaymentSignal()
payment_refunded = PaymentSignal()

#: A question, with the same arguments, before a payment is verified. A receiver may raise `RefusePayment`.
before_capture = PaymentSignal()

#: For metrics, once a try, with `account`, `provider`, `call`, `seconds` and `outcome`.
provider_called = Signal()
