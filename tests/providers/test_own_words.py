"""Staff see the gateway's own words beside ours, since our meaning for a code may be a guess."""

import pytest

from obh_django.providers import Declined
from obh_django.testing.server import StandIn
from tests.providers.canned import answering
from tests.providers.direct import Shop, new_purchase

WORDS = "سخن خود درگاه"
#: A refusal with these words, in each gateway's form: its body and its HTTP status. Mellat sends only codes.
REFUSALS = {
    "zarinpal": lambda code: ({"errors": {"code": code, "message": WORDS}}, 422),
    "sadad": lambda code: ({"ResCode": code, "Description": WORDS}, 200),
    "digipay": lambda code: (
        {"result": {"status": code, "message": WORDS}, "error": "no"},
        403 if code == 403 else 422,
    ),
    "saman": lambda code: (
        {"status": -1, "errorCode": code, "errorDesc": WORDS, "ResultCode": code, "ResultDescription": WORDS},
        200,
    ),
    "zibal": lambda code: ({"result": code, "message": WORDS}, 200),
    "asanpardakht": lambda code: ({"error": WORDS}, code),
    "pasargad": lambda code: ({"resultCode": code, "resultMsg": WORDS}, 400),
    "irankish": lambda code: ({"responseCode": code, "description": WORDS}, 200),
    "sepehr": lambda code: ({"Status": code, "Message": WORDS}, 200),
    "snapppay": lambda code: ({"errorData": {"errorCode": code, "message": WORDS}}, 400),
}
#: Codes that refuse the shop, that refuse the request or ask for another try, and that no guide has.
OPENING_CODES = {
    "zarinpal": (-10, -41, -999),
    "sadad": (1025, 1101, 9999),
    "digipay": (403, 9031, 9999),
    "saman": (8, 21, 9999),
    "zibal": (115, 113, 9999),
    "asanpardakht": (474, 486, 499),
    "pasargad": (13422, 13055, 9999),
    "irankish": (914, 96, 928, 9999),
    "sepehr": (-5, -3),
    "snapppay": (1051, 1005, 1000, 9999),
}


@pytest.fixture(scope="module")
def server():
    with StandIn() as server:
        yield server


@pytest.mark.parametrize("gateway", REFUSALS)
def test_a_refusal_to_open_keeps_the_gateways_words(server, gateway):
    shop = Shop(server, gateway)
    for code in OPENING_CODES[gateway]:
        with answering(shop.books, "open", *REFUSALS[gateway](code)):
            message = shop.ask("open", new_purchase()).message
        assert (str(code) in message, message.count(WORDS)) == (True, 1), message


@pytest.mark.parametrize(
    ("gateway", "code"),
    [("saman", -2), ("saman", -6), ("saman", 5), ("saman", -106), ("zarinpal", -53), ("zibal", 202)],
)
def test_a_refusal_to_verify_keeps_the_gateways_words(server, gateway, code):
    shop = Shop(server, gateway)
    purchase = shop.paid()
    with answering(shop.books, "verify", *REFUSALS[gateway](code)):
        assert shop.verify(purchase).message.endswith(f'. Its own words: "{WORDS}".')


def test_parsians_words_follow_ours(server):
    refusal = Shop(server, "parsian").ask("open", new_purchase(amount=1))
    assert isinstance(refusal, Declined)
    assert refusal.message.endswith('minimum. Its own words: "درخواست پذیرفته نشد".')


def test_a_secret_among_the_gateways_words_is_removed(server):
    shop = Shop(server, "zibal")
    with answering(shop.books, "open", {"result": 113, "message": f"No {shop.settings['ZIBAL_MERCHANT']}"}):
        assert shop.ask("open", new_purchase()).message.endswith('Its own words: "No [secret]".')
