"""Plain SQL for the statements that every payment runs, to save the time that the ORM takes to build them."""

from collections.abc import Mapping
from typing import Any, TypeVar

from django.db import connections, router
from django.db.models import Model

Row = TypeVar("Row", bound=Model)


def select(model: type[Row], condition: str, *values: object) -> list[Row]:
    query = f"SELECT * FROM {model._meta.db_table} WHERE {condition}"
    return list(model._base_manager.raw(query, values, using=router.db_for_write(model)))


def update(model: type[Model], changes: Mapping[str, object], condition: str, *values: Any) -> bool:
    """Return whether a row met the condition."""
    connection = connections[router.db_for_write(model)]
    row = _prepare(model, changes, connection)
    assignments = ", ".join(f"{column} = %s" for column in row)
    with connection.cursor() as cursor:
        cursor.execute(
            f"UPDATE {model._meta.db_table} SET {assignments} WHERE {condition}", [*row.values(), *values]
        )
        return bool(cursor.rowcount)


def insert(instance: Model) -> None:
    model, connection = type(instance), connections[router.db_for_write(type(instance))]
    names = [field.attname for field in model._meta.fields if not field.primary_key]
    row = _prepare(model, {name: getattr(instance, name) for name in names}, connection)
    query = f"INSERT INTO {model._meta.db_table} ({', '.join(row)}) VALUES ({', '.join(['%s'] * len(row))})"
    returning = connection.features.can_return_columns_from_insert
    with connection.cursor() as cursor:
        cursor.execute(f"{query} RETURNING id" if returning else query, list(row.values()))
        instance.pk = cursor.fetchone()[0] if returning else cursor.lastrowid


def _prepare(model: Any, values: Mapping[str, object], connection: Any) -> dict[str, Any]:
    fields = {name: model._meta.get_field(name) for name in values}
    return {field.column: field.get_db_prep_save(values[name], connection) for name, field in fields.items()}
