"""Pasargad (PEP): JSON calls behind a login. An inquiry decides whatever a verify or a reversal leaves open."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from django.utils.translation import gettext

from obh_django.providers import (
    Bank,
    Busy,
    Callback,
    Declined,
    Expired,
    Inquiry,
    Login,
    Opened,
    Paid,
    Purchase,
    Refunded,
    RefundRequest,
    Response,
    Returned,
    Setting,
    ShopRefused,
    Unclear,
)
from obh_django.providers.helpers import any_case, callback_field, result_code, tehran_now

_REVERSE_WITHIN = timedelta(minutes=25)
_USED_ORDER_NUMBER, _FAILED, _FAILED_AT_VERIFY = "13003", "13025", "13030"
_NOT_PAID = {"13016", "13018", "13021", "13022", "13045"}
_CONFIRMED, _VERIFIED, _VERIFIED_BEFORE, _RETURNED = "13029", "13034", "13428", "13033"
_DECIDED_BEFORE, _TOO_LATE_TO_VERIFY, _TOO_LATE_TO_REVERSE = "13046", "13075", "13076"
#: An inquiry's statuses. 2 is "unknown", which a paid sale may show.
_UNVERIFIED, _KEPT = {"0", "2"}, {_CONFIRMED, _VERIFIED}
_LOG_IN_AGAIN = {"401", "13001", "13002", "13004", "13008"}
#: To a login, a plain failure and bad input can only be about the credentials.
_BAD_LOGIN = {"1", "13000", *_LOG_IN_AGAIN}
_TRY_AGAIN = {
    *("500", "13005", "13084", "13085", "13087", "13090"),
    *("13091", "13096", "13097", "13319", "13329", "13339"),
}
_CALLBACK_STATUSES = {
    "success": "The callback says that it is paid.",
    "unknown": "It does not know whether the customer has paid.",
    "failed": "The payment failed.",
    "cancel": "The customer cancelled.",
    "expire": "The page expired.",
}
_BAD_REQUEST = {
    "13000": "A field of the request is not valid.",
    "13027": "The mobile number is not that of the card's owner.",
    "13055": "The amount is not valid.",
    "13068": "The amount is over the limit.",
    "13302": "The national id is not valid.",
    "13323": "The national id is not that of the card's owner.",
    "13403": "An IBAN is not valid, or is not registered with Pasargad.",
    "13416": "It does not accept these shares.",
}
_MEANINGS = {
    "0": "Done.",
    "2": "It does not know the payment's state.",
    **dict.fromkeys(_TRY_AGAIN, "It is busy, or has trouble of its own."),
    **_BAD_REQUEST,
    _USED_ORDER_NUMBER: "The order number was used before.",
    "13009": "It does not know this token.",
    **dict.fromkeys(_NOT_PAID, "It has no payment for this order number so far."),
    _FAILED: "The payment failed.",
    _FAILED_AT_VERIFY: "The payment failed.",
    _CONFIRMED: "The payment is confirmed, and can no longer be reversed.",
    _VERIFIED: "The payment is verified, and is not reversed.",
    _VERIFIED_BEFORE: "The payment was verified before.",
    _RETURNED: "The money has gone back to the customer.",
    _DECIDED_BEFORE: "The payment was confirmed or reversed before.",
    _TOO_LATE_TO_VERIFY: "It is too late to verify.",
    _TOO_LATE_TO_REVERSE: "It is too late to reverse the payment on this terminal.",
}


class _Reply(NamedTuple):
    code: str
    data: Mapping[str, Any]
    words: str


class Pasargad(Bank):
    code = "pasargad"
    name = "Pasargad"
    persian_name = "پرداخت الکترونیک پاسارگاد"
    settings = {
        "TERMINAL_ID": Setting(secret=True, pattern=r"[0-9]{1,18}", hint="the terminal's number, in digits"),
        "USERNAME": Setting(secret=True),
        "PASSWORD": Setting(secret=True),
        "KEEPS_UNVERIFIED": Setting(default=False),
    }
    verify_within = timedelta(minutes=10)
    checks_national_id = True
    max_shares = 10
    #: A smaller share would be read as a percentage.
    min_share = 101
    shares_with_national_id = False
    payment_numbers = ("order_number", "reference_number", "trace_number")
    assumptions = {
        "A payment can be verified for at least 10 minutes. The guide says 10 in one place and 25 in another.": None,
        "Whether unverified money goes back is a setting of the terminal.": None,
        "An inquiry may show a paid sale as 2, which means unknown.": None,
        "A page that is not paid is answered with 13016, 13018, 13021, 13022 or 13045, and none is final.": None,
        "A verify before the customer has paid does no harm.": None,
        "Wrong credentials get a code that the guide lists for them, 1, 13000, or HTTP 401 or 403.": None,
        "A description of up to 100 characters is accepted.": None,
        "A national id restricts the card only if the contract allows it, and no answer says that it did.": None,
        "Each IBAN of a split must be registered beforehand.": None,
        "A payment's page opens only once.": None,
    }

    def check_settings(self) -> None:
        if not self.is_live and (urlsplit(self.base_url).hostname or "").endswith(".shaparak.ir"):
            raise self.config.error(
                "URL", "is Pasargad's live host. The simulator never reaches a live bank."
            )

    def ping(self) -> None:
        self.log_in()

    def log_in(self) -> Login:
        login = {"username": self.config["USERNAME"], "password": self.config["PASSWORD"]}
        response = self.post("/token/getToken", json=login)
        reply = self._read(response)
        if reply.code == "0":
            return Login(token=any_case(response.json()).get("token", ""), seconds=600)
        self._raise_for_terminal(reply)
        if reply.code in _BAD_LOGIN or response.status_code in (401, 403):
            raise ShopRefused(self._check_login(), reply.code)
        # A refusal closes the gateway at once, which one odd answer must not do.
        raise Busy(reply.code, reply.words)

    def open(self, purchase: Purchase) -> Opened | Declined:
        fields = {
            "invoice": str(purchase.order_number),
            "invoiceDate": f"{tehran_now():%Y-%m-%d}",
            "amount": purchase.amount,
            "callbackApi": purchase.callback_url,
            "terminalNumber": int(self.config["TERMINAL_ID"]),
            "description": purchase.description[:100],
        }
        if purchase.shares:
            fields |= {"serviceCode": "9", "serviceType": "MULTIACCPURCHASE"}
            fields["sheba"] = [iban.removeprefix("IR") for iban in purchase.shares]
            fields["sharedValue"] = [str(rials) for rials in purchase.shares.values()]
        else:
            fields |= {"serviceCode": "8", "serviceType": "PURCHASE"}
        # A mobile number would restrict the card too, so it is never sent.
        if purchase.national_id:
            fields["nationalCode"] = purchase.national_id
        reply = self._call("multiacc/purchase" if purchase.shares else "purchase", fields)
        if reply.code == "0":
            return Opened(
                code=reply.code,
                token=reply.data.get("urlId", ""),
                url=reply.data.get("url", ""),
                verify_within=None if self.config["KEEPS_UNVERIFIED"] else self.verify_within,
            )
        self._raise_for_terminal(reply)
        if reply.code in _BAD_REQUEST:
            return Declined(code=reply.code, message=reply.words)
        raise (Unclear if reply.code == _USED_ORDER_NUMBER else Busy)(reply.code, reply.words)

    def read_callback(self, purchase: Purchase, fields: Mapping[str, str]) -> Callback:
        callback_field(fields, "invoiceId", str(purchase.order_number))
        status = callback_field(fields, "status", "(?ai)" + "|".join(_CALLBACK_STATUSES)).lower()
        # After "unknown" the customer may have paid, and a verify will tell.
        return Callback(
            paid=status in ("success", "unknown"),
            cancelled=status == "cancel",
            code=status,
            message=_CALLBACK_STATUSES[status],
            reference_number=fields.get("referencenumber", ""),
        )

    def inquire(self, purchase: Purchase) -> Inquiry:
        state = self._state(purchase)
        if state.code in _UNVERIFIED | _KEPT:
            return Inquiry.PAID
        if state.code in (_RETURNED, _FAILED):
            return Inquiry.RETURNED if state.code == _RETURNED else Inquiry.FAILED
        if state.code in _NOT_PAID:
            return Inquiry.UNPAID
        raise _undecided(state)

    def verify(self, purchase: Purchase) -> Paid | Returned | Expired | Declined:
        reply = self._call("verify-payment", _sale(purchase))
        if reply.code == "0":
            return _paid(purchase, reply)
        if reply.code in (_RETURNED, _FAILED):
            return Returned(code=reply.code, message=reply.words)
        if reply.code == _FAILED_AT_VERIFY:
            return Declined(code=reply.code, message=reply.words)
        self._raise_for_terminal(reply)

        state = self._state(purchase)
        if state.code in (_RETURNED, _FAILED):
            return Returned(code=state.code, message=state.words)
        if state.code in _KEPT:
            return _paid(purchase, state)
        if reply.code in (_CONFIRMED, _VERIFIED_BEFORE):
            return _paid(purchase, reply._replace(data=state.data))
        if state.code in _NOT_PAID and reply.code == _TOO_LATE_TO_VERIFY:
            return Expired(code=reply.code)
        if state.code in _NOT_PAID:
            return Declined(code=state.code, message=state.words)
        # Even after "too late", a terminal may yet confirm the payment by itself.
        raise _undecided(reply)

    def why_not_refund(self, refund: RefundRequest) -> str | None:
        if refund.is_whole and refund.created_at - refund.paid_at <= _REVERSE_WITHIN:
            return None
        return gettext("Pasargad can return only a whole payment, within 25 minutes.")

    def refund(self, refund: RefundRequest) -> Refunded | Declined:
        reply = self._call("reverse-transactions", _sale(refund.purchase))
        if reply.code in ("0", _RETURNED):
            return Refunded(code=reply.code, message=reply.words)
        if reply.code == _DECIDED_BEFORE:
            return self.look_up_refund(refund)
        if reply.code in (_TOO_LATE_TO_REVERSE, _CONFIRMED):
            return Declined(code=reply.code, message=reply.words)
        if remedy := self._remedy(reply.code):
            return Declined(code=reply.code, message=remedy)
        raise _undecided(reply)

    def look_up_refund(self, refund: RefundRequest) -> Refunded | Declined:
        state = self._state(refund.purchase)
        if state.code == _RETURNED:
            return Refunded(code=state.code, message=state.words)
        if state.code in _KEPT:
            return Declined(code=state.code, message=state.words)
        raise _undecided(state)

    def _state(self, purchase: Purchase) -> _Reply:
        """An inquiry's answer, with the payment's status as its code."""
        # Without checkVerify, a verified payment looks like an unverified one.
        fields = {"invoiceId": str(purchase.order_number), "checkVerify": True}
        reply = self._call("payment-inquiry", fields, harmless=True)
        if reply.code in _NOT_PAID:
            return reply
        self._raise_for_terminal(reply)
        if reply.code != "0":
            raise _undecided(reply)
        status = result_code(reply.data.get("status"))
        words = "The payment is not verified." if status == "0" else _MEANINGS.get(status, "")
        return _Reply(status, reply.data, words)

    def _raise_for_terminal(self, reply: _Reply) -> None:
        if remedy := self._remedy(reply.code):
            raise ShopRefused(remedy, reply.code)

    def _check_login(self) -> str:
        return "Check {}, {} and {}.".format(*map(self.config.label, ("USERNAME", "PASSWORD", "URL")))

    def _remedy(self, code: str) -> str | None:
        label = self.config.label
        return {
            **dict.fromkeys(("13303", "13352", "13368"), self._check_login()),
            **dict.fromkeys(
                ("13047", "13099", "13300", "13301", "13343", "13399"),
                f"Check {label('TERMINAL_ID')} and {label('URL')}, and that the terminal is active.",
            ),
            **dict.fromkeys(
                ("13028", "13402"), f"Register the domain of {label('RETURN_URL')} with Pasargad."
            ),
            "13422": f"Register this server's IP address with Pasargad, or set {label('BANK_PROXY')}.",
        }.get(code)

    def _call(self, name: str, fields: Mapping[str, object], *, harmless: bool = False) -> _Reply:
        def send(token: str) -> Response:
            headers = {"Authorization": f"Bearer {token}"}
            return self.post(f"/api/payment/{name}", json=fields, headers=headers, harmless=harmless)

        reply = self._read(self.with_login(send, self._is_logged_out))
        if reply.code in _LOG_IN_AGAIN:
            raise ShopRefused(f"It would not accept a new login. {self._check_login()}", reply.code)
        return reply

    def _read(self, response: Response) -> _Reply:
        """The body decides at any HTTP status, but a 401 may have none of Pasargad's."""
        if response.status_code == 401 and "resultcode" not in response.text.lower():
            return _Reply("401", {}, "")
        answer = any_case(response.json())
        if not (code := result_code(answer.get("resultCode"))):
            raise response.unreadable()
        self.quote(code, answer.get("resultMsg"))
        return _Reply(code, any_case(answer.get("data")), _MEANINGS.get(code, ""))

    def _is_logged_out(self, response: Response) -> bool:
        return response.status_code == 401 or self._read(response).code in _LOG_IN_AGAIN


def _sale(purchase: Purchase) -> dict[str, str]:
    return {"invoice": str(purchase.order_number), "urlId": purchase.token}


def _paid(purchase: Purchase, reply: _Reply) -> Paid:
    return Paid(
        code=reply.code,
        message=reply.words,
        receipt=purchase.token,
        repeated=reply.code != "0",
        amount=reply.data.get("amount"),
        order_number=reply.data.get("invoice"),
        reference_number=reply.data.get("referenceNumber", ""),
        trace_number=reply.data.get("trackId", ""),
        card=reply.data.get("maskedCardNumber") or reply.data.get("cardNumber", ""),
    )


def _undecided(reply: _Reply) -> Exception:
    return (Busy if reply.code in _TRY_AGAIN else Unclear)(reply.code, reply.words)
