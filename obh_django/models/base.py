"""What the app's tables have in common."""

from datetime import datetime
from typing import Any, Self

from django.db import models, router
from django.db.models.functions import Coalesce


def unindexed(column: str) -> Coalesce:
    """For an UPDATE's condition. MySQL deadlocks when one update locks through an index and another by id."""
    return Coalesce(column, column)


class Row(models.Model):
    class Meta:
        abstract = True

    @classmethod
    def current(cls) -> models.QuerySet[Self]:
        """Rows from the write database, since a replica may be behind."""
        return cls._default_manager.using(router.db_for_write(cls))

    def reload(self) -> None:
        self.refresh_from_db(using=router.db_for_write(type(self)))

    def reload_own_columns(self) -> None:
        """Unlike `reload()`, keep related instances: a decision is checked against the attempt as it was read."""
        columns = [field.attname for field in self._meta.fields]
        vars(self).update(self.current().values(*columns).get(pk=self.pk))

    def write(self, **fields: Any) -> None:
        """Store these fields alone."""
        self.current().filter(pk=self.pk).update(**fields)
        vars(self).update(fields)


class ScheduledRow(Row):
    #: When `retry-pending` next works on it. A worker takes its lease by moving this forward.
    check_at = models.DateTimeField(null=True)

    class Meta:
        abstract = True

    def unchanged(self) -> models.QuerySet[Any]:
        """This row, unless someone has rescheduled it since it was read."""
        return self.current().alias(due=unindexed("check_at")).filter(pk=self.pk, due=self.check_at)

    def reschedule(self, when: datetime | None, **fields: Any) -> bool:
        """Return False, and change nothing, if someone else got there first."""
        if is_ours := bool(self.unchanged().update(check_at=when, **fields)):
            vars(self).update(check_at=when, **fields)
        return is_ours
