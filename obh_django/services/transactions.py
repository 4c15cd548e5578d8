"""The app's transactions, and how they get on with the caller's."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from django.db import connections, router, transaction

from obh_django.models import PaymentAttempt


def write_alias() -> str:
    return router.db_for_write(PaymentAttempt)


@contextmanager
def writing() -> Iterator[None]:
    """A transaction in which `select_for_update()` can be relied on."""
    alias = write_alias()
    with transaction.atomic(using=alias):
        # SQLite has no row locks, and will not wait for its one lock after a read. A write of no rows takes it.
        if connections[alias].vendor == "sqlite":
            PaymentAttempt.current().filter(pk=0).update(version=0)
        yield


def in_transaction(alias: str) -> bool:
    if not connections[alias].in_atomic_block:
        return not connections[alias].get_autocommit()
    # Django's own test for durability knows that TestCase's transaction does not count.
    try:
        with transaction.atomic(using=alias, durable=True, savepoint=False):
            return False
    except RuntimeError:
        return True


def refuse_in_transaction(caller: str) -> None:
    if in_transaction(write_alias()):
        raise RuntimeError(
            f"{caller}() cannot send inside a transaction, because a rollback would forget a payment that "
            "has been opened. Call prepare_payment() there instead, and redirect to the attempt's "
            "get_absolute_url() or send it after the commit."
        )


def refuse_in_any_transaction(caller: str) -> None:
    for alias in connections:
        # Asking about autocommit opens a connection, so other databases are asked only inside a block.
        if (alias == write_alias() or connections[alias].in_atomic_block) and in_transaction(alias):
            raise RuntimeError(
                f"{caller}() cannot run inside a transaction ({alias!r} has one open), because a "
                "rollback would forget what it has done. Call it after the commit."
            )


@contextmanager
def unbroken(alias: str) -> Iterator[None]:
    """Raise if the block catches a database error that has spoilt the open transaction."""
    # Django flags only its own failed writes. Releasing this savepoint finds the rest: PostgreSQL
    # would take the COMMIT for a ROLLBACK, and after a deadlock MySQL would commit only what followed.
    with transaction.atomic(using=alias):
        yield
        if transaction.get_rollback(alias):
            raise transaction.TransactionManagementError("A receiver left the transaction broken.")


def after_commit(aliases: list[str], action: Callable[[], object]) -> None:
    """Run `action` once none of `aliases` has a transaction open."""
    for alias in aliases:
        if in_transaction(alias):
            others = [other for other in aliases if other != alias]
            # A manual transaction has no hook, so there the worker steps in.
            if connections[alias].in_atomic_block:
                transaction.on_commit(partial(after_commit, others, action), using=alias)
            return
    action()
