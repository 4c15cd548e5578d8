"""What the demo's panel can bring about."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from django.utils.translation import gettext_lazy as _

from example_project.demo.stand_ins import HOSTED

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise


@dataclass(frozen=True)
class Scene:
    label: StrOrPromise
    what_next: StrOrPromise
    #: For the stand-in's /control/fault. It replaces any earlier fault.
    fault: dict[str, str | int | None] = field(default_factory=dict)
    account: str = "default"
    breaks_warehouse: bool = False
    is_for_paid_orders: bool = False


NO_FAULT = Scene(_("End all faults"), _("Everything works again."))
SCENES = {
    "lost_answer": Scene(
        _("Lost answer"),
        _(
            "The bank will take your money, and its answer will be lost. Pay, and the order is still paid once."
        ),
        {"name": "lost_answer", "on": "verify"},
    ),
    "slow_verify": Scene(
        _("Slow answer"),
        _("The bank will hang when the shop takes your money. Pay, and wait about ten seconds."),
        {"name": "hang", "on": "verify"},
    ),
    "unclear_verify": Scene(
        _("Unclear answers"),
        _("The bank's next answers about your money will be unreadable. Pay, and watch the shop find out."),
        {"name": "html_502", "on": "verify", "times": 6},
    ),
    "slow_bank": Scene(
        _("Slow to connect"),
        _("The bank will hang for ten seconds. Open a second tab, and press Pay in both at once."),
        {"name": "hang", "on": "open"},
    ),
    "bank_down": Scene(
        _("Zarinpal is down"),
        _("Zarinpal is down until you end the fault. Pay through any bank, and you reach the next one."),
        {"name": "outage", "provider": "zarinpal", "times": None},
    ),
    "all_down": Scene(
        _("All banks are down"),
        _("Every bank is down until you end the fault. Press Pay."),
        {"name": "outage", "times": None},
    ),
    "failing_receiver": Scene(
        _("The shop's code fails"),
        _("The shop's code fails for this order until you end the fault. Pay, and it is tried again later."),
        breaks_warehouse=True,
    ),
    "hosted": Scene(
        _("Hosted OBH"),
        _("This order now goes through an account that uses hosted OBH. Press Pay."),
        account=HOSTED,
    ),
    "conflict": Scene(
        _("Conflict at hosted OBH"),
        _("OBH will already have another payment under the next order id. Press Pay."),
        {"name": "order_conflict", "provider": "obh"},
        account=HOSTED,
    ),
    "lost_refund": Scene(
        _("Lost refund answer"),
        _("The bank will make the next refund, and its answer will be lost. Refund this payment as staff."),
        {"name": "lost_answer", "on": "refund"},
        is_for_paid_orders=True,
    ),
    "unmade_refund": Scene(
        _("Lost refund request"),
        _(
            "The next refund will never reach the gateway. Send it as staff, and settle it five minutes later."
        ),
        {"name": "lost_request", "on": "refund"},
        is_for_paid_orders=True,
    ),
}
