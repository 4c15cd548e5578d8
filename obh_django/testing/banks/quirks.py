"""How gateways differ. A stand-in declares these facts, and `BankContract` takes what it expects from them."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

MINUTE = 60


class Mode(NamedTuple):
    """Another way to use a gateway, or to read its guide: any settings, without `OBH_`, and the quirks that differ."""

    settings: Mapping[str, object]
    quirks: Mapping[str, object]


class Quirks:
    #: Seconds that the customer has to pay.
    pay_within = 15 * MINUTE
    #: Seconds after which unverified money goes back. None if the gateway keeps it.
    verify_within: int | None
    #: Seconds after which money that is verified, but not settled, goes back. None if it never does.
    settle_within: int | None = 180 * MINUTE

    #: The kinds of call that a trouble-free payment needs, in order, logins aside.
    usual_calls: tuple[str, ...] = ("open", "verify")
    #: An amount that the gateway takes, as it does twice and a fifth as much.
    usual_amount = 500_000
    #: Every amount that it takes is a multiple of this.
    amount_step = 1
    #: Whether a payment whose callback never comes can be found by asking.
    can_be_asked = False
    #: Whether asking shows that a page is not paid. If not, only a verify does.
    inquiry_tells_unpaid = True
    #: Whether a callback names its payment, so that another payment's can be refused without a call.
    callback_names_payment = True

    #: Whether a verify that comes before the customer has paid ends the payment.
    early_verify_spoils = False
    #: Whether a shop can still learn, after `verify_within`, that its earlier verify succeeded.
    confirms_late_repeats = True
    #: Whether a shop can learn for certain that unverified money has gone back. A bare "too late" is not that.
    states_returns = True
    #: Whether a verify says that the credentials are wrong, and not merely that there is no such payment.
    names_bad_credentials = True

    refunds: Literal["none", "whole", "partial"] = "none"
    #: Whether a payment can have only one refund, even if that is a part.
    refunds_once = False
    #: Seconds after the payment beyond which no refund is possible. None if there is no limit.
    refund_within: int | None = None

    #: Whether a payment can be restricted to the cards of one national id.
    checks_owner = False
    #: Whether a payment can be split among IBANs.
    splits = False
    #: Whether one payment can have both, where each is possible.
    checks_owner_of_split = True
    #: Whether the gateway is told the name, quantity and price of each item.
    takes_items = False

    #: The credentials that may be shown, such as a terminal's number. All others must stay out of logs.
    not_secret: tuple[str, ...] = ()
    #: Further ways to use the gateway, by name. The contract can be run in each.
    modes: Mapping[str, Mode] = {}
