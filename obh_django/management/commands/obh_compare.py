import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from django.core.management.base import CommandError, CommandParser
from django.utils import timezone, translation

from obh_django import dates
from obh_django.amounts import rials
from obh_django.books import comparing
from obh_django.books.comparing import Comparison
from obh_django.books.comparing.result import Described, describe
from obh_django.management.books import BooksCommand
from obh_django.models import PaymentAttempt


class Command(BooksCommand):
    help = (
        "Compares the report that a gateway's panel exports with our payments, and changes nothing. "
        "It needs the report's period: --month, or --from and --to. "
        "Exits with 0 if all agrees, 1 for differences, and 2 if nothing could be compared."
    )
    failure = 2

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("provider", help="The gateway's code, like mellat.")
        parser.add_argument("file", type=Path, help="The report, as CSV, xlsx or xls.")
        super().add_arguments(parser)
        parser.add_argument("--json", action="store_true", help="Print the result for a program to read.")
        parser.add_argument(
            "--output", type=Path, metavar="FILE", help="Also save the differences, as CSV or xlsx."
        )

    @translation.override("en")
    @timezone.override(comparing.TIME_ZONE)
    def handle(self, *args: Any, **options: Any) -> None:
        result = self._compare(Path(options["file"]), options)
        if options["output"]:
            self.save(result.as_sheet(), Path(options["output"]))
        self.use_utf8()
        for line in [json.dumps(_as_json(result))] if options["json"] else _in_words(result):
            self.stdout.write(line)
        if result.differences:
            raise CommandError(f"Differences: {len(result.differences):,}.", returncode=1)

    def _compare(self, path: Path, options: dict[str, Any]) -> Comparison:
        try:
            period = self.period(options)
            with path.open("rb") as file:
                if options["output"] and Path(options["output"]).resolve() == path.resolve():
                    raise ValueError("--output would replace the gateway's report. Give it another name.")
                return comparing.compare(
                    file, options["provider"], PaymentAttempt.current(), period, options["account"]
                )
        except OSError as error:
            raise CommandError(f"Could not read {path}: {error.strerror}.", returncode=2) from None
        except ValueError as error:
            raise CommandError(error, returncode=2) from None


def _as_json(result: Comparison) -> dict[str, Any]:
    differences = [
        {
            "kind": each.cause.kind,
            "order_id": each.held and each.held.order_id,
            "line": each.line and each.line.number,
        }
        for each in result.differences
    ]
    return {"matched": result.matched, "differences": differences, "not_compared": [*result.not_compared()]}


def _in_words(result: Comparison) -> Iterator[str]:
    yield f"Payments that agree: {result.matched:,}, for {rials(result.matched_rials)}."
    yield from result.how_it_was_read()
    yield f"Days begin at midnight in the time zone {comparing.TIME_ZONE}."
    yield "Not compared:"
    yield from (f"  {each}" for each in result.not_compared())
    for cause, differences in result.by_cause().items():
        yield f"\n{cause.title} ({len(differences):,})\n{cause.advice}"
        yield from map(_as_line, describe(differences))
    if not result.differences:
        yield "The report and our books agree."


def _as_line(each: Described) -> str:
    parts = []
    if line := each.line:
        status = f", “{line.status}”" if line.status else ""
        parts.append(f"Line {line.number}: {line.identifier or '-'}, {line.amount or '-'}{status}")
    if held := each.held:
        facts = [rials(held.amount), dates.display(held.paid_at), f"account {held.account}"]
        facts += [f"{label.lower()} {value}" for label, value in each.numbers]
        parts.append(f"Order {held.order_id}: {', '.join(facts)}. {each.what_we_hold}")
    return f"  {'. '.join(parts)}"
