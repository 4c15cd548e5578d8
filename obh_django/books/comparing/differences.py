"""Each way in which a report and our books can differ, what it means, and what staff should do."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import TYPE_CHECKING

from django.utils.translation import gettext_lazy as _

from obh_django.books.comparing.lines import Line
from obh_django.books.comparing.sessions import Held

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise


class Kind(StrEnum):
    """Public, in the command's JSON."""

    AMOUNT = auto()
    ONLY_AT_BANK = auto()
    ONLY_HERE = auto()
    UNREADABLE = auto()


_MAY_HAVE_GONE_BACK = _(
    "See in the gateway's panel whether the money was settled to you. If more went back to the customer than "
    "the attempt's refunds show, hold the order, and mark that much refunded. Do not send a refund as well."
)


class Cause(Enum):
    AMOUNT = (
        Kind.AMOUNT,
        _("The amounts differ"),
        _(
            "Look up each payment in the gateway's panel. If the panel agrees with us, the file was changed. "
            "If it agrees with the file, ask the gateway which amount it settled before you refund anything."
        ),
    )
    UNKNOWN = (
        Kind.ONLY_AT_BANK,
        _("Only at the gateway: we have no record"),
        _(
            "Another site or a card terminal may share this account, or our database was restored from a backup. "
            "See in the gateway's panel whether the money was settled to you. If it was, and nothing else accounts "
            "for it, find the customer through the gateway, and either deliver the order or return the money."
        ),
    )
    UNVERIFIED = (
        Kind.ONLY_AT_BANK,
        _("Only at the gateway: our books have no money for it"),
        _(
            "A panel may show such a payment as successful although the money has gone back. See in the gateway's "
            "panel whether it was settled to you. If it was not, do nothing. If it was, search the attempts for "
            "its receipt, which may have paid another order. If it paid none, read the attempt's history, and "
            "return the money through the panel unless someone already has."
        ),
    )
    KEPT_UNVERIFIED = (
        Kind.ONLY_AT_BANK,
        _("Only at the gateway: this gateway keeps money that we did not confirm"),
        _(
            "This money does not go back by itself, and it has paid no order here. See in the gateway's panel "
            "whether it was settled to you. If it was, read the attempt's history, and return the money through "
            "the panel unless someone already has."
        ),
    )
    UNFINISHED = (
        Kind.ONLY_AT_BANK,
        _("Only at the gateway: we are still confirming it"),
        _(
            "The app may yet take this money, so do not return it. Open the attempt and follow its page, which may "
            "ask you to see whether the money was settled. Then compare again."
        ),
    )
    REPEATED = (
        Kind.ONLY_AT_BANK,
        _("Only at the gateway: listed a second time"),
        _(
            "We hold one payment, and the report has another line for it. That may be a refund, or a line that was "
            "copied. See in the gateway's panel whether the money was settled twice before you return any."
        ),
    )
    OTHER_PERIOD = (
        Kind.ONLY_AT_BANK,
        _("Only at the gateway: we have it on a day outside the period"),
        _("Choose the days that the report covers, and compare again."),
    )
    OTHER_ACCOUNT = (
        Kind.ONLY_AT_BANK,
        _("Only at the gateway: we have it under another account"),
        _(
            "If these accounts share a terminal, compare all accounts. If they should not, ask a developer to "
            "check their credentials, since the money has gone to this terminal."
        ),
    )
    REFUND = (
        Kind.ONLY_AT_BANK,
        _("Only at the gateway: money went back, and we hold no such refund"),
        _(
            "See in the gateway's panel how much went back to the customer. If the attempt has a pending refund, "
            "settle it. If more went back than its refunds show, mark that much refunded. Do not send a refund as well."
        ),
    )
    STATUS = (
        Kind.ONLY_HERE,
        _("Only here: we cannot tell from its status that the gateway kept it"),
        _MAY_HAVE_GONE_BACK,
    )
    FAILED_AT_BANK = (
        Kind.ONLY_HERE,
        _("Only here: the gateway lists it as not kept"),
        _MAY_HAVE_GONE_BACK,
    )
    REFUND_FAILED = (
        Kind.ONLY_HERE,
        _("Only here: the gateway lists this refund as failed"),
        _(
            "Our books count this refund as made. See in the gateway's panel whether it was made after all. "
            "If it was not, return that money outside this site, and do not record it again."
        ),
    )
    MISSING = (
        Kind.ONLY_HERE,
        _("Only here: the report does not list it"),
        _(
            "Check that the report covers this day and this account. A payment near midnight may be in the report "
            "of the day before or after, and one may be on a line that could not be read. Otherwise look it up in "
            "the gateway's panel, and ask the gateway about it if it is not there."
        ),
    )
    ROUNDED = (
        Kind.UNREADABLE,
        _("Unreadable: a spreadsheet has rounded the number"),
        _("Export the report again, and compare it without saving it from a spreadsheet."),
    )
    INCOMPLETE = (
        Kind.UNREADABLE,
        _("Unreadable: the payment's number or its amount is missing"),
        _("Look at each line in the file. If it is a payment, look it up in the gateway's panel."),
    )

    def __init__(self, kind: Kind, title: StrOrPromise, advice: StrOrPromise) -> None:
        self.kind, self.title, self.advice = kind, title, advice


@dataclass(frozen=True, slots=True)
class Difference:
    cause: Cause
    line: Line | None
    held: Held | None
