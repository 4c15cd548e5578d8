from pathlib import Path
from typing import Any

from django.core.management.base import CommandError, CommandParser

from obh_django.books import exports, spreadsheet
from obh_django.books.statement import Statement, of_account
from obh_django.management.books import BooksCommand
from obh_django.models import PaymentAttempt


class Command(BooksCommand):
    help = "Writes the statement or the attempts as CSV or xlsx, at any size. Dates are Jalali or Gregorian."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "what",
            choices=["statement", "attempts"],
            help="The payments and refunds of the period, or the attempts that were created in it.",
        )
        super().add_arguments(parser)
        parser.add_argument("--gateway", default="", help="One gateway, like mellat. The default is all.")
        parser.add_argument(
            "--output",
            type=Path,
            metavar="FILE",
            help="A workbook if its name ends in .xlsx, and otherwise CSV. The default is standard output.",
        )

    def handle(self, *args: Any, **options: Any) -> None:
        try:
            period, attempts = self.period(options), of_account(PaymentAttempt.current(), options["account"])
            statement = Statement(attempts, period, options["gateway"])
        except ValueError as error:
            raise CommandError(error, returncode=2) from None
        if options["what"] == "statement":
            sheet = exports.of_statement(statement)
        else:
            sheet = exports.of_attempts(statement.attempts.filter(period.holds("created_at")))
        if options["output"]:
            self.save(sheet, Path(options["output"]))
        else:
            self.use_utf8()
            self.stdout.ending = ""
            spreadsheet.write_csv(sheet, self.stdout)
