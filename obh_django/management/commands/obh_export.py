from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

from django.core.management.base import BaseCommand, CommandError, CommandParser

from obh_django import dates
from obh_django.books import exports
from obh_django.books.periods import Period
from obh_django.books.statement import Statement, of_account
from obh_django.models import PaymentAttempt


class Command(BaseCommand):
    help = "Writes the statement or the attempts as CSV, at any size. Dates are Jalali or Gregorian."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "what",
            choices=["statement", "attempts"],
            help="The payments and refunds of the period, or the attempts that were created in it.",
        )
        parser.add_argument("--month", help="Like 1405-08 or 2026-11.")
        parser.add_argument("--from", default="", metavar="DAY", help="The first day, like 1405-08-01.")
        parser.add_argument("--to", default="", metavar="DAY", help="The last day, which is included.")
        parser.add_argument("--account", default="", help="One merchant account. The default is all.")
        parser.add_argument("--output", type=Path, metavar="FILE", help="The default is standard output.")

    def handle(self, *args: Any, **options: Any) -> None:
        try:
            period = _period(options["month"], options["from"], options["to"])
            attempts = of_account(PaymentAttempt.current(), options["account"])
        except ValueError as error:
            raise CommandError(error, returncode=2) from None
        if options["what"] == "statement":
            write = partial(exports.write_statement, Statement(attempts, period))
        else:
            write = partial(exports.write_attempts, attempts.filter(period.holds("created_at")))
        if options["output"]:
            _save(write, Path(options["output"]))
        else:
            self.stdout.ending = ""
            write(cast(IO[str], self.stdout))


def _period(month: str | None, first: str, last: str) -> Period:
    if month is None:
        return Period.parse(first, last)
    if first or last:
        raise ValueError("Give either --month, or --from and --to.")
    return Period(*dates.parse_month(month))


def _save(write: Callable[[IO[str]], None], path: Path) -> None:
    """The file gets its name only once it is whole."""
    if path.exists() and not path.is_file():
        raise CommandError(f"{path} is not a regular file. Give --output the name of a file.", returncode=2)
    draft = Path(f"{path}.part")
    try:
        with draft.open("w", encoding="utf-8", newline="") as file:
            write(file)
        draft.replace(path)
    except OSError as error:
        raise CommandError(f"Could not write {path}: {error.strerror}.") from None
