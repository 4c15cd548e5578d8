"""One clock for the shop's processes, the banks and the customers. It keeps real time, and can skip ahead."""

import mmap
import os
import time
from ctypes import c_double
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from django.utils import timezone


def now() -> float:
    return time.time() + _skipped().value


def skip(seconds: float) -> None:
    _skipped().value += seconds


def give_to_django() -> None:
    timezone.now = lambda: datetime.fromtimestamp(now(), UTC)


@cache
def _skipped() -> c_double:
    with Path(os.environ["SOAK_FOLDER"], "clock").open("a+b") as file:
        file.truncate(8)
        return c_double.from_buffer(mmap.mmap(file.fileno(), 8))
