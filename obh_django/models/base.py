"""What the app's tables have in common."""

from typing import Any, Self

from django.db import models, router


class Row(models.Model):
    """Rows are written by primary key alone. A condition on another indexed column deadlocks on MariaDB."""

    _stored: dict[str, Any]

    class Meta:
        abstract = True

    @classmethod
    def current(cls) -> models.QuerySet[Self]:
        """Rows from the write database, since a replica may be behind."""
        return cls._default_manager.using(router.db_for_write(cls))

    def reload(self) -> None:
        self.refresh_from_db(using=router.db_for_write(type(self)))

    def write(self, **fields: Any) -> None:
        """Store these fields alone."""
        self.current().filter(pk=self.pk).update(**fields)
        vars(self).update(fields)

    def track_changes(self) -> None:
        """Note the columns as they are now. A JSON value must then be replaced, and not changed in place."""
        self._stored = {field.attname: getattr(self, field.attname) for field in self._meta.fields}

    def store_changes(self) -> None:
        now = vars(self)
        if changes := {name: now[name] for name, before in self._stored.items() if now[name] != before}:
            self.write(**changes)
            self._stored |= changes
