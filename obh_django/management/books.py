"""What `obh_export` and `obh_compare` share."""

import io
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from obh_django import dates
from obh_django.books import spreadsheet
from obh_django.books.periods import Period


class BooksCommand(BaseCommand):
    #: The exit status when a file cannot be written.
    failure = 1

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--month", help="Like 1405-08 or 2026-11.")
        parser.add_argument("--from", default="", metavar="DAY", help="The first day, like 1405-08-01.")
        parser.add_argument("--to", default="", metavar="DAY", help="The last day, which is included.")
        parser.add_argument("--account", default="", help="One merchant account. The default is all.")

    def period(self, options: dict[str, Any]) -> Period:
        """Raises ValueError."""
        if options["month"] is None:
            return Period.parse(options["from"], options["to"])
        if options["from"] or options["to"]:
            raise ValueError("Give either --month, or --from and --to.")
        return Period(*dates.parse_month(options["month"]))

    def use_utf8(self) -> None:
        """Windows would otherwise choose Windows-1256, which lacks some Persian letters."""
        if isinstance(getattr(self.stdout, "buffer", None), io.IOBase):
            self.stdout.reconfigure(encoding="utf-8", newline="")

    def save(self, sheet: spreadsheet.Sheet, path: Path) -> None:
        """A workbook if the name ends in .xlsx, and otherwise CSV. The file gets its name only once it is whole."""
        kind = "xlsx" if path.suffix.lower() == ".xlsx" else "csv"
        if not spreadsheet.can_write(kind):
            raise CommandError(spreadsheet.NO_EXCEL, returncode=2)
        if path.exists() and not path.is_file():
            raise CommandError(
                f"{path} is not a regular file. Give --output the name of a file.", returncode=2
            )
        draft = Path(f"{path}.part")
        try:
            with draft.open("wb") as file:
                spreadsheet.write(sheet, file, kind)
            draft.replace(path)
        except OSError as error:
            raise CommandError(
                f"Could not write {path}: {error.strerror}.", returncode=self.failure
            ) from None
