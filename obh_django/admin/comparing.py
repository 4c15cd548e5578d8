"""The page on which staff upload a bank's report."""

import io
from base64 import b64encode
from contextlib import suppress
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.http import HttpRequest
from django.utils.translation import gettext as _

from obh_django import accounts
from obh_django.admin.finding import Attempts
from obh_django.admin.periods import PeriodForm
from obh_django.books import comparing, spreadsheet
from obh_django.books.comparing import Comparison
from obh_django.providers.registry import BANKS
from obh_django.templatetags.obh import bank_name

#: Of each cause, on the page.
MOST_SHOWN = 100
#: The downloads are inside the page, since neither the file nor its result is kept.
MOST_DOWNLOADED = 5000


class ReportForm:
    """It starts with the period, the bank and the account of the page that led to it."""

    def __init__(self, request: HttpRequest) -> None:
        self.is_bound = request.method == "POST"
        query = request.POST if self.is_bound else request.GET
        self.gateway, self.account = query.get("gateway", ""), query.get("account", "")
        self.file = request.FILES.get("file")
        self.days = PeriodForm(query)
        self.days.rest.pop("csrfmiddlewaretoken", None)  # The rest goes into links.

    @property
    def bank(self) -> str:
        return bank_name(self.gateway)

    def banks(self) -> list[tuple[str, str]]:
        return [(code, bank_name(code)) for code in BANKS]

    def accounts(self) -> list[str]:
        """Empty if there is nothing to choose."""
        names = {self.account} - {""}
        with suppress(ImproperlyConfigured):  # The system checks name it.
            names |= {account.name for account in accounts.listed()}
        return sorted(names) if len(names) > 1 or self.account else []

    def compare(self, attempts: Attempts) -> Comparison:
        """Raises ValueError, with a message for staff."""
        if not self.gateway or self.file is None:
            raise ValueError(_("Choose the bank, and the file of its report."))
        return comparing.compare(self.file, self.gateway, attempts, self.days.require(), self.account)


def findings(result: Comparison) -> dict[str, Any]:
    groups = [
        {"title": cause.title, "advice": cause.advice, "kind": cause.kind, "count": len(differences)}
        | {"rows": differences[:MOST_SHOWN], "more": len(differences[MOST_SHOWN:])}
        for cause, differences in result.by_cause().items()
    ]
    kinds = filter(spreadsheet.can_write, spreadsheet.CONTENT_TYPES) if groups else []
    return {
        "groups": groups,
        "downloads": {kind: _data_url(result, kind) for kind in kinds},
        "download_ends_at": MOST_DOWNLOADED if len(result.differences) > MOST_DOWNLOADED else None,
    }


def _data_url(result: Comparison, kind: str) -> str:
    spreadsheet.write(result.as_sheet(MOST_DOWNLOADED), file := io.BytesIO(), kind)
    return f"data:{spreadsheet.CONTENT_TYPES[kind].replace(' ', '')};base64,{b64encode(file.getvalue()).decode()}"
