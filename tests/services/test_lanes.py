import threading
import time

from obh_django.services import lanes


def test_work_that_comes_while_a_thread_lingers_needs_no_new_thread_and_so_no_new_connection(monkeypatch):
    monkeypatch.setattr(lanes, "LINGER_SECONDS", 60)
    due, thread_of, errors = [1], {}, []

    def run(pk):
        thread_of[pk] = threading.current_thread()
        due.remove(pk)
        return True

    lane = lanes.Lane(
        lambda taken: [pk for pk in due if pk not in taken],
        run,
        lambda: errors.append(True),
        size=4,
        spare_threads=threading.Semaphore(4),
    )
    lane.wake()
    while lane.threads and not lane.lingering:
        time.sleep(0.01)

    with lane.changed:
        due.append(2)
        lane.wake()
        assert lane.threads == 1
        monkeypatch.setattr(lanes, "LINGER_SECONDS", 0)
        lane.changed.notify_all()

    assert lane.wait(60)
    assert thread_of[1] is thread_of[2]
    assert not errors
