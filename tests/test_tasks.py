from collections import Counter

import pytest
from django.utils import timezone

from tests.helpers import attempts, commits, heard, spawn, start, wait_until

pytestmark = [pytest.mark.celery, commits]


def test_beat_and_two_real_workers_settle_each_payment_once(obh, tmp_path):
    for order in range(40):
        obh.pay(start(order), come_back=False)
    attempts().update(check_at=timezone.now())
    obh.server.latency = 0.3
    celery = ("-m", "celery", "--quiet", "-A", "example_project")
    processes = [spawn(*celery, "worker", "--concurrency=2", f"--hostname={name}") for name in ("one", "two")]
    processes.append(spawn(*celery, "beat", f"--schedule={tmp_path / 'schedule'}"))
    try:
        wait_until(lambda: len(heard()) >= 40)
    finally:
        for process in processes:
            process.terminate()
        for process in processes:
            process.communicate()
    assert heard() == ["completed 1"] * 40
    assert set(Counter(call.target for call in obh.calls).values()) == {1}
