"""The stand-in banks keep each bank's awkward rules. These tests speak to them by hand, not through the app."""

import base64
import re
from itertools import count

import pytest
import requests
from cryptography.hazmat.decrepit.ciphers.algorithms import TripleDES
from cryptography.hazmat.primitives.ciphers import Cipher, modes
from cryptography.hazmat.primitives.padding import PKCS7

from obh_django.testing.standalone import serve_shop

CALLBACK = "http://shop.test/back/1/"
REFERER = {"Referer": "http://shop.test/"}
numbers = count(1001)


class Merchant:
    def __init__(self, server, http, merchant="default"):
        self.server, self.http, self.bank = server, http, server.banks[self.name]
        self.url = self.bank.url
        self.keys = {name.partition("_")[2]: value for name, value in self.bank.settings(merchant).items()}

    def paid(self, **choices):
        return self.bank.finish(self.open(), **choices).fields

    def wait(self, minutes):
        now = self.server.ledger.clock() + minutes * 60
        self.server.ledger.clock = lambda: now


class Zarinpal(Merchant):
    name, deadline, success, too_late, wrong_key, stranger = "zarinpal", 15, 100, -51, -10, -53

    def call(self, name, **fields):
        fields["merchant_id"] = self.keys["MERCHANT_ID"]
        return self.http.post(f"{self.url}/pg/v4/payment/{name}.json", json=fields)

    def code(self, name, **fields):
        answer = self.call(name, **fields).json()
        return (answer["data"] or answer["errors"])["code"]

    def open(self, **fields):
        usual = {"amount": 50_000, "description": "<b>Tea</b>", "metadata": {"auto_verify": False}}
        answer = self.call("request", callback_url=CALLBACK, **usual | fields).json()
        return answer["data"]["authority"] if answer.get("data") else answer["errors"].get("code")

    def page(self, token, headers=REFERER):
        return self.http.get(f"{self.url}/pg/StartPay/{token}", headers=headers)

    def take(self, back):
        return self.code("verify", authority=back["Authority"], amount=50_000)

    def graphql(self, query):
        headers = {"Authorization": f"Bearer {self.keys['ACCESS_TOKEN']}"}
        return self.http.post(self.keys["GRAPHQL_URL"], json={"query": query}, headers=headers).json()


class Sadad(Merchant):
    name, deadline, success, too_late, wrong_key, stranger = "sadad", 15, "0", "101", "3", "1025"

    def sign(self, message):
        padder = PKCS7(64).padder()
        cipher = Cipher(TripleDES(base64.b64decode(self.keys["TERMINAL_KEY"])), modes.ECB()).encryptor()
        return base64.b64encode(cipher.update(padder.update(message.encode()) + padder.finalize())).decode()

    def open(self, order=None, **fields):
        order, terminal = order or next(numbers), self.keys["TERMINAL_ID"]
        usual = {"MerchantId": self.keys["MERCHANT_ID"], "TerminalId": terminal, "OrderId": order}
        usual |= {"Amount": 50_000, "LocalDateTime": "01/02/2026 10:00:00", "ReturnUrl": CALLBACK}
        usual["SignData"] = self.sign(f"{terminal};{order};50000")
        answer = self.http.post(f"{self.url}/api/v0/Request/PaymentRequest", json=usual | fields).json()
        return answer.get("Token") or answer["ResCode"]

    def page(self, token, headers=REFERER):
        return self.http.get(f"{self.url}/Purchase?Token={token}", headers=headers)

    def verify(self, token):
        fields = {"Token": token, "SignData": self.sign(token)}
        return self.http.post(f"{self.url}/api/v0/Advice/Verify", json=fields).json()

    def take(self, back):
        return self.verify(back["token"])["ResCode"]


class Mellat(Merchant):
    name, deadline, success, too_late, wrong_key, stranger = "mellat", 20, "0", "48", "21", "42"

    def call(self, name, **fields):
        terminal, user, password = (self.keys[key] for key in ("TERMINAL_ID", "USERNAME", "PASSWORD"))
        fields = {"terminalId": terminal, "userName": user, "userPassword": password} | fields
        children = "".join(f"<{key}>{value}</{key}>" for key, value in fields.items())
        body = f"""<s:Envelope xmlns:s="http://schemas.xmlsoap.org/soap/envelope/"><s:Body>
            <m:bp{name}Request xmlns:m="http://interfaces.core.sw.bps.com/">{children}</m:bp{name}Request>
            </s:Body></s:Envelope>"""
        headers = {"Content-Type": "text/xml", "SOAPAction": '""'}
        answer = self.http.post(f"{self.url}/services/pgw", body, headers=headers)
        return re.search("<(?:return|faultstring)>(.*?)<", answer.text)[1]

    def open(self, order=None):
        sale = {"orderId": order or next(numbers), "amount": 50_000, "localDate": 20260102}
        return self.call("Pay", **sale, localTime=101500, callBackUrl=CALLBACK, payerId=0).removeprefix("0,")

    def page(self, token, headers=REFERER):
        return self.http.post(f"{self.url}/startpay.mellat", {"RefId": token}, headers=headers)

    def about(self, name, back, order=None, **more):
        sale = {"saleOrderId": back["SaleOrderId"], "saleReferenceId": back["SaleReferenceId"]}
        return self.call(name, orderId=order or back["SaleOrderId"], **sale, **more)

    def take(self, back):
        code = self.about("Verify", back)
        return self.about("Settle", back) if code == "0" else code


class Digipay(Merchant):
    name, deadline, success, too_late, wrong_key, stranger = "digipay", 3, 0, 9009, 401, 9000
    token = None

    def call(self, path, **fields):
        if not self.token:
            form = {"username": self.keys["USERNAME"], "password": self.keys["PASSWORD"]}
            self.token = self.http.post(
                f"{self.url}/oauth/token",
                files={name: (None, value) for name, value in (form | {"grant_type": "password"}).items()},
                auth=(self.keys["CLIENT_ID"], self.keys["CLIENT_SECRET"]),
            ).json().get("access_token")  # fmt: skip
        headers = {"Authorization": f"Bearer {self.token}", "Agent": "WEB", "Digipay-Version": "2022-02-02"}
        response = self.http.post(f"{self.url}/{path}", json=fields, headers=headers)
        answer = response.json()
        return answer | {"code": answer["result"]["status"] if "result" in answer else response.status_code}

    def open(self, order=None):
        item = dict.fromkeys(["sellerId", "supplierId", "productCode", "brand", "categoryId"], "1")
        answer = self.call(
            "tickets/business?type=11",
            amount=50_000,
            cellNumber="09123456789",
            providerId=str(order or next(numbers)),
            callbackUrl=CALLBACK,
            basketDetailsDto={"basketId": "1", "items": [item | {"productType": 3, "count": 1}]},
        )
        return answer.get("ticket") or answer["code"]

    def page(self, token, headers=REFERER):
        return self.http.get(f"{self.url}/web-pay/{token}", headers=headers)

    def take(self, back):
        ids = {name: back[name] for name in ("trackingCode", "providerId")}
        return self.call(f"purchases/verify?type={back['type']}", **ids)["code"]


@pytest.fixture
def http():
    with requests.Session() as session:
        session.trust_env = False
        yield session


@pytest.fixture
def server():
    with serve_shop("http://127.0.0.1/obh/", 0) as server:
        yield server


@pytest.fixture(params=[Zarinpal, Sadad, Mellat, Digipay])
def shop(request, server, http):
    return request.param(server, http)


def test_verified_money_is_kept_and_unverified_money_returns_on_time(shop):
    first, second = shop.paid(), shop.paid()
    shop.wait(shop.deadline - 0.1)
    assert shop.take(first) == shop.success
    shop.wait(0.2)
    assert [payment.state for payment in shop.bank.payments.values()] == ["kept", "returned"]
    assert (shop.take(second), shop.bank.kept()) == (shop.too_late, 50_000)


def test_a_page_needs_the_shops_referer_and_opens_once(shop):
    token = shop.open()
    assert shop.page(token, {}).status_code == 403
    assert shop.page(token, {"Referer": "http://other.test/"}).status_code == 403
    page = shop.page(token)
    assert all(words in page.text for words in ("STAND-IN GATEWAY", "۵۰٬۰۰۰ ریال"))
    assert "<b>" not in page.text
    assert shop.page(token).status_code == 410

    hidden = re.compile(r'type="hidden" name="(\w+)" value="(.*?)"')
    leaving = shop.http.post(page.url, [*hidden.findall(page.text), ("action", "pay")], allow_redirects=False)
    back = shop.bank.finish(token, paid=False)  # Too late to change anything.
    if back.method == "GET":
        assert leaving.headers["Location"] == f"{CALLBACK}?Authority={token}&Status=OK"
    else:
        assert f'action="{CALLBACK}"' in leaving.text
        assert dict(hidden.findall(leaving.text)) == back.fields
    assert shop.take(back.fields) == shop.success


def test_a_merchant_needs_its_credentials_and_cannot_take_anothers_money(shop):
    back, other = shop.paid(), type(shop)(shop.server, shop.http, "other")
    assert (other.take(back), shop.bank.kept()) == (shop.stranger, 0)
    other = type(shop)(shop.server, shop.http, "other")
    other.keys |= {"MERCHANT_ID": "0" * 36, "TERMINAL_ID": "1", "CLIENT_SECRET": "wrong"}
    assert other.open() == shop.wrong_key


def test_a_fault_strikes_only_where_it_means_something(shop):
    shop.server.faults.inject("retired")
    shop.server.faults.inject("lost_answer", on="read")
    shop.bank.faults.inject("outage")
    with pytest.raises((requests.JSONDecodeError, TypeError)):
        shop.open()
    back = shop.paid()
    with pytest.raises(requests.ConnectionError):
        shop.take(back)
    [(token, payment)] = shop.bank.payments.items()
    assert payment.state in ("kept", "verified")
    calls = [call for call in shop.server.calls if call.kind != "login"]
    assert [call.fault for call in calls] == ["outage", None, "lost_answer"]
    assert (calls[-1].provider, calls[-1].kind, calls[-1].target) == (shop.name, "verify", token)


@pytest.mark.parametrize(("merchant", "code"), [(Sadad, "1011"), (Mellat, "41"), (Digipay, 9008)])
def test_a_restart_forgets_no_merchant_payment_or_order_number(http, tmp_path, merchant, code):
    with serve_shop("http://127.0.0.1/obh/", 0, state=tmp_path / "state") as server:
        shop = merchant(server, http, "other")
        back = shop.bank.finish(token := shop.open(7))
        shop.page(token)
    with serve_shop("http://127.0.0.1/obh/", 0, state=tmp_path / "state") as server:
        assert "other" in server.banks[merchant.name].merchants
        shop = merchant(server, http, "other")
        assert (shop.bank.finish(token), shop.take(back.fields), shop.open(7)) == (back, shop.success, code)
        assert shop.bank.payments[token].receipt in http.get(server.url).text


def test_zarinpal_tells_an_open_session_from_a_failed_one_only_by_inquiry(server, http):
    shop = Zarinpal(server, http)
    tokens = [shop.open(), shop.open(), shop.open(metadata={})]
    shop.bank.finish(tokens[1], paid=False)
    shop.bank.finish(tokens[2])
    statuses = [shop.call("inquiry", authority=token).json()["data"]["status"] for token in tokens]
    assert statuses == ["IN_BANK", "FAILED", "VERIFIED"]  # The last left auto_verify out.
    assert [shop.take({"Authority": token}) for token in (*tokens, tokens[2])] == [-51, -51, 100, 101]
    assert shop.code("verify", authority=shop.paid()["Authority"], amount=10_000) == -50


def test_zarinpal_has_three_shapes_of_error(server, http):
    shop = Zarinpal(server, http)
    invalid, unpaid = shop.call("request", amount=9_999), shop.call("verify", authority=shop.open())
    assert (invalid.status_code, invalid.json()["errors"]["amount"][-1]) == (422, "-9")
    assert (unpaid.status_code, unpaid.json()["errors"]["code"]) == (401, -51)
    server.faults.inject("provider_error")
    assert shop.call("request").json()["errors"][0]["code"] == -12


def test_zarinpal_reverses_for_half_an_hour_and_later_queues_one_refund(server, http):
    shop = Zarinpal(server, http)
    first, second = shop.paid(), shop.paid()
    assert [shop.take(first), shop.take(second)] == [100, 100]
    assert [shop.code("reverse", authority=first["Authority"]) for _ in range(2)] == [100, -61]
    shop.wait(31)
    assert shop.code("reverse", authority=second["Authority"]) == -63

    receipt, terminal = shop.bank.payments[second["Authority"]].receipt, shop.keys["TERMINAL_ID"]
    found = shop.graphql(f'{{ Session(terminal_id: {terminal}, reference_id: "{receipt}") {{ id }} }}')
    arguments = f"session_id: {found['data']['Session'][0]['id']}, amount: 20000"
    refund = f"mutation {{ AddRefund({arguments}) {{ timeline {{ refund_status }} }} }}"
    assert shop.graphql(refund)["data"]["AddRefund"]["timeline"] == {"refund_status": "PENDING"}
    assert "errors" in shop.graphql(refund)
    assert shop.bank.kept() == 30_000


def test_zarinpal_limits_the_order_id_the_amount_and_the_wages(server, http):
    shop = Zarinpal(server, http)
    shop.bank.error_shape = "object"
    wage = {"iban": "IR" + "1" * 24, "amount": 10_000, "description": "Tea"}
    assert [
        shop.open(metadata={"order_id": "x" * 41}),
        shop.open(amount=2_000_000_001),
        shop.open(wages=[wage | {"amount": 9_999}]),
        shop.open(wages=[wage | {"amount": 50_001}]),
        shop.open(wages=[wage | {"iban": "1"}]),
    ] == [-9, -41, -36, -32, -37]


def test_sadad_checks_signatures_gives_one_receipt_and_is_spoilt_by_an_early_verify(server, http):
    shop = Sadad(server, http)
    assert shop.open(Amount=50_001) == "1025"
    token = shop.paid()["token"]
    first, again = shop.verify(token), shop.verify(token)
    assert (first["Amount"], first["RetrivalRefNo"]) == ("50000", shop.bank.payments[token].receipt)
    assert (again["ResCode"], "RetrivalRefNo" in again) == ("100", False)
    token = shop.open()
    assert (shop.verify(token)["ResCode"], shop.bank.finish(token).fields["ResCode"]) == ("-1", "-1")
    shop.keys["TERMINAL_KEY"] = "MDEyMzQ1Njc4OWFiY2RlZmdoaWprbG1u"
    assert shop.sign("tok123") == "tPM8qWyBsoU="  # As OpenSSL has it.


def test_sadad_wants_shares_that_add_up_and_fails_on_urllib3s_user_agent(server, http):
    shop = Sadad(server, http)
    rows = [{"IbanNumber": "IR" + "1" * 24, "Value": 49_999}]
    assert shop.open(MultiplexingData={"Type": "Amount", "MultiplexingRows": rows}) == "1104"
    headers = {"User-Agent": "python-urllib3/2.2.0"}
    assert http.post(f"{shop.url}/api/v0/Advice/Verify", json={}, headers=headers).status_code == 500


def test_mellat_keeps_and_refunds_only_what_is_settled(server, http):
    shop = Mellat(server, http)
    back, unsettled = shop.paid(), shop.paid()
    assert shop.take(back | {"SaleReferenceId": unsettled["SaleReferenceId"]}) == "42"
    steps = ["Settle", "Verify", "Verify", "Settle", "Settle", "Verify"]
    assert [shop.about(step, back) for step in steps] == ["44", "0", "43", "0", "45", "45"]
    assert [shop.about("Verify", unsettled), shop.about("Refund", unsettled, 1, refundAmount=1)] == [
        "0",
        "42",
    ]
    refunds = [shop.about("Refund", back, order, refundAmount=30_000)[:2] for order in (1, 1, 2)]
    assert refunds == ["0,", "41", "19"]
    shop.wait(181)
    assert (shop.about("Settle", unsettled), shop.bank.kept()) == ("48", 20_000)


def test_mellat_faults_on_a_word_for_a_number_and_on_fields_out_of_order(server, http):
    shop = Mellat(server, http)
    assert "saleReferenceId is not a number" in shop.take(shop.paid() | {"SaleReferenceId": "abc"})
    assert "in that order" in shop.call("Verify", saleOrderId=1, orderId=1, saleReferenceId=1)


def test_digipay_wants_the_callbacks_type_a_delivery_and_a_fresh_login(server, http):
    shop = Digipay(server, http)
    back = shop.paid(type=13)
    assert [shop.take(back | {"type": "0"}), shop.take(back), shop.take(back)] == [9000, 0, 0]
    delivery = {"deliveryDate": 1_800_000_000_000, "invoiceNumber": "1", "products": ["Tea"]}
    assert shop.call("purchases/deliver?type=13", trackingCode=back["trackingCode"], **delivery)["code"] == 0
    shop.wait(61)
    assert shop.open() == 401


def test_digipays_page_offers_credit(server, http):
    shop = Digipay(server, http)
    page = shop.page(token := shop.open())
    assert 'value="5"' in page.text
    http.post(page.url, {"action": "pay", "choice": "5"})
    assert shop.bank.payments[token].callback.fields["type"] == "5"


def test_digipay_refunds_are_looked_up(server, http):
    shop = Digipay(server, http)
    shop.take(back := shop.paid())
    sale = {"amount": 20_000, "saleTrackingCode": back["trackingCode"]}
    assert [shop.call("refunds?type=0", providerId="r1", **sale)["code"] for _ in range(2)] == [0, 9008]
    shop.bank.refund_status = 1
    failed = shop.call("refunds?type=0", providerId="r2", **sale)["trackingCode"]
    assert [shop.call(f"refunds/{each}?type=0")["status"] for each in ("r1", failed)] == [0, 1]
    assert (shop.call("refunds/r3?type=0")["code"], shop.bank.kept()) == (9000, 30_000)
