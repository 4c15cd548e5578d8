from dataclasses import asdict
from importlib.util import find_spec

from obh_django import services

# Other task queues import every app's `tasks` module too.
if find_spec("celery"):
    from celery import shared_task

    @shared_task(name="obh_django.tasks.retry_pending")
    def retry_pending(workers: int = 8, limit: int | None = None) -> dict[str, object]:
        """One pass, for Celery beat. Passes may overlap."""
        return asdict(services.retry_pending(workers=workers, limit=limit))
