"""Which gateway a checkout gets, and what it can ask for: a national id, shares and items."""

import json
import logging
from decimal import Decimal
from io import StringIO

import pytest
from django.core.cache import cache
from django.core.management import call_command
from django.test import RequestFactory
from django.urls import reverse
from django.utils import translation

from obh_django import services, shortcuts, signals
from obh_django.exceptions import (
    CheckoutInProgress,
    InvalidPayment,
    OutcomeUnknown,
)
from tests import helpers
from tests.helpers import (
    attempts,
    fresh,
    history,
    prepare,
    raising,
    receiving,
    start,
)
from tests.providers.canned import answering

ID, OTHER_ID, MOBILE = "0012345679", "0499370899", "09123456789"


TEA = {"name": "چای", "quantity": 2, "unit_amount": 20_000}


PERSIAN = str.maketrans("0123456789", "۰۱۲۳۴۵۶۷۸۹")


def iban(number):
    account = f"012{number:019}"
    return f"IR{98 - int(f'{account}182700') % 97:02}{account}"


SELLER, SHOP = iban(1), iban(2)


SHARES = {SELLER: 40_000, SHOP: 10_000}


def equal_shares(count, rials=10_000):
    return {"amount": count * rials, "shares": {iban(number): rials for number in range(count)}}


@pytest.fixture(autouse=True)
def _empty_cache():
    cache.clear()
    yield
    cache.clear()


def refusal(obh, field, **details):
    with pytest.raises(InvalidPayment, match=field) as raised:
        start(**details)
    assert [each["field"] for each in raised.value.details] == [field]
    assert (attempts().count(), obh.calls) == (0, [])
    return raised.value


def opened(obh):
    """Each payment in the stand-ins' books, by its bank."""
    return {code: payment for code, bank in obh.banks.items() for payment in bank.payments.values()}


def listed(**options):
    return {gateway.code: gateway for gateway in services.list_gateways(**options)}


# The national id.


def test_a_national_id_is_taken_as_people_type_it(obh):
    obh.use_bank("sadad")
    spellings = [ID.translate(PERSIAN), "001-234567-9", " 001 234 5679\n", f"\u200f{ID}", "12345679"]
    assert {prepare(national_id=each).pk for each in [ID, *spellings]} == {attempts().get().pk}
    assert attempts().get().national_id == ID


def test_a_bad_national_id_is_refused_without_being_repeated(obh):
    obh.use_bank("sadad")
    for value in (
        "0012345678",
        "1111111111",
        "00123456790",
        "123",
        "00123456x9",
        "-",
        12345679,
        "9" * 20_000,
    ):
        error = refusal(obh, "national_id", national_id=value)
        assert "2345" not in str(error)
    with translation.override("en"):
        assert "national id" in refusal(obh, "national_id", national_id="0012345678").user_message


def test_an_empty_national_id_restricts_nothing(obh):
    obh.use_bank("zarinpal")
    assert start(national_id=" ").national_id == ""


@pytest.mark.parametrize(
    ("detail", "codes"),
    [
        ({"national_id": ID}, ["sadad", "mellat", "zibal", "pasargad", "irankish"]),
        ({"shares": SHARES}, ["zarinpal", "sadad", "saman", "zibal", "asanpardakht", "pasargad", "irankish"]),
    ],
)
def test_a_named_gateway_is_given_the_detail_or_refuses_the_checkout(obh, detail, codes):
    obh.use_bank(*obh.banks)
    [(field, value)] = detail.items()
    for code in obh.banks.keys() - codes:
        refusal(obh, field, gateway=code, customer_mobile=MOBILE, **detail)
    for code in codes:
        start(code, gateway=code, **detail)
    assert {code: getattr(each, field) for code, each in opened(obh).items()} == dict.fromkeys(codes, value)


def test_only_the_owners_card_pays(obh):
    obh.use_bank("sadad")
    obh.open_tab(start(national_id=ID)).pay(card_owner=OTHER_ID).come_back()
    assert (attempts().paid().count(), obh.kept()) == (0, 0)
    obh.open_tab(start(national_id=ID)).pay(card_owner=ID).come_back()
    assert (attempts().paid().count(), obh.kept()) == (1, 50_000)


def test_a_national_id_stays_out_of_logs_history_and_exports(obh, caplog):
    caplog.set_level(logging.DEBUG)
    obh.use_bank("zibal")
    obh.inject("lost_answer", on="open")
    attempt = start(national_id=ID)
    with receiving(signals.payment_completed, raising(ValueError(f"No customer has the id {ID}"))):
        obh.open_tab(attempt).pay().come_back()
    obh.retry_pending()
    export = StringIO()
    for what in ("attempts", "statement"):
        call_command("obh_export", what, stdout=export)
    assert attempt.reference in export.getvalue()
    stored = str([vars(entry) for entry in history(attempt)])
    assert "No customer has the id" in stored
    # A traceback of the shop's own receiver is logged as it is, so only the app's words are searched.
    assert ID not in f"{caplog.messages}{export.getvalue()}{stored}"


def test_the_admin_masks_a_national_id(obh, staff):
    obh.use_bank("sadad")
    attempt = obh.pay(start(national_id=ID))
    page = staff.get(reverse("admin:obh_django_paymentattempt_change", args=[attempt.pk]), follow=True).text
    assert "national id" in page.lower()
    assert ID not in page


@pytest.mark.parametrize("code", ["sadad", "mellat", "zibal", "pasargad", "irankish"])
def test_a_national_id_is_erased_with_the_other_personal_data(obh, code):
    obh.use_bank(code)
    obh.pay(start(national_id=ID))

    def stored():
        dump = StringIO()
        call_command("dumpdata", "obh_django", database=attempts().db, stdout=dump)
        return dump.getvalue()

    assert ID in stored()
    assert services.erase_personal_data("1") == 1
    assert ID not in stored()


# Shares.


def test_shares_are_taken_as_people_type_them_and_in_any_order(obh):
    obh.use_bank("sadad")
    spaced = " ".join(SELLER[start : start + 4] for start in range(0, 26, 4))
    for seller in (SELLER, spaced, spaced.replace(" ", "-"), SELLER.lower(), SELLER[2:].translate(PERSIAN)):
        prepare(shares={SHOP: Decimal(10_000), seller: "40000".translate(PERSIAN)})
    assert prepare(shares=SHARES).shares == attempts().get().shares == SHARES


def test_bad_shares_are_refused(obh):
    obh.use_bank("zibal")
    for shares in (
        {SELLER: 40_000},
        {SELLER: 40_000, SHOP: 10_001},
        {SELLER: 60_000, SHOP: -10_000},
        {SELLER: 50_000, SHOP: 0},
        {SELLER: 50_000.0},
        {SELLER: 25_000, SELLER.lower(): 25_000},
        {f"{SELLER[:-1]}7": 50_000},
        {SELLER[:-1]: 50_000},
        {f"DE{SELLER[2:]}": 50_000},
        {None: 50_000},
        {},
        [(SELLER, 50_000)],
    ):
        refusal(obh, "shares", shares=shares)


def test_each_bank_limits_the_number_and_size_of_shares(obh):
    obh.use_bank("saman", "zarinpal", "zibal")
    assert "at most 9" in str(refusal(obh, "shares", gateway="saman", **equal_shares(10)))
    assert "10,000" in str(refusal(obh, "shares", gateway="zarinpal", **equal_shares(2, 9_999)))
    assert "20" in str(refusal(obh, "shares", **equal_shares(21)))
    sizes = {"saman": (9,), "zarinpal": (10,), "zibal": (10, 9_999)}
    assert [start(code, **equal_shares(*size)).provider for code, size in sizes.items()] == list(sizes)


def test_pasargad_is_passed_over_for_a_national_id_with_shares(obh):
    obh.use_bank("pasargad", "irankish")
    refusal(obh, "shares", gateway="pasargad", national_id=ID, shares=SHARES)
    start(national_id=ID, shares=SHARES)
    assert {code: (each.national_id, each.shares) for code, each in opened(obh).items()} == {
        "irankish": (ID, SHARES)
    }


def test_at_zibal_the_largest_share_pays_the_fee(obh):
    obh.use_bank("zibal")
    start(shares={SHOP: 10_000, SELLER: 40_000})
    rows = json.loads(obh.calls[0].body)["multiplexingInfos"]
    assert [row["bankAccount"] for row in rows if row.get("wagePayer")] == [SELLER]


# Neither is ever dropped.

restrictions = pytest.mark.parametrize(
    ("field", "value", "unable"), [("national_id", ID, "saman"), ("shares", SHARES, "mellat")]
)


@restrictions
def test_failover_passes_over_a_bank_that_cannot_honour_the_detail(obh, field, value, unable):
    obh.use_bank("parsian", "sadad", unable, "irankish")
    obh.go_down("sadad")
    attempt = obh.pay(start(**{field: value}))
    assert (attempt.status, attempt.provider) == ("completed", "irankish")
    assert {call.provider for call in obh.calls} == {"sadad", "irankish"}
    assert getattr(opened(obh)["irankish"], field) == value


@restrictions
def test_with_its_only_able_bank_down_a_checkout_waits_for_it(obh, field, value, unable):
    obh.use_bank("sadad", unable)
    obh.go_down("sadad")
    with pytest.raises(OutcomeUnknown):
        start(**{field: value})
    obh.retry_pending()
    assert opened(obh) == {}
    obh.come_up()
    assert obh.pay(start(**{field: value})).provider == "sadad"


@restrictions
def test_a_bank_that_replaces_the_able_one_is_never_sent_the_open_attempt(obh, client, field, value, unable):
    obh.use_bank("sadad")
    attempt = prepare(**{field: value})
    obh.use_bank(unable)
    client.get(attempt.get_absolute_url())
    obh.retry_pending()
    assert unable not in opened(obh)


@restrictions
def test_with_no_able_bank_or_with_hosted_obh_the_checkout_is_invalid(obh, field, value, unable):
    assert "hosted OBH" in str(refusal(obh, field, **{field: value}))
    obh.use_bank(unable, "parsian")
    refusal(obh, field, **{field: value})


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"national_id": ID}, {"national_id": OTHER_ID}),
        ({"national_id": ID}, {}),
        ({}, {"national_id": ID}),
        ({"shares": SHARES}, {"shares": {SELLER: 10_000, SHOP: 40_000}}),
        ({"shares": SHARES}, {}),
    ],
)
def test_both_count_in_same_details(obh, first, second):
    obh.use_bank("sadad")
    attempt = start(**first)
    tab = obh.open_tab(attempt)
    assert start(**first) == attempt
    with pytest.raises(CheckoutInProgress):
        start(**second)
    replacement = start(**second, replace=True)
    assert (replacement.national_id, replacement.shares) == (
        second.get("national_id", ""),
        second.get("shares"),
    )
    tab.pay().come_back()
    assert (fresh(replacement).status, obh.kept()) == ("pending", 0)


def test_the_checkout_shortcut_passes_all_three_on(obh):
    obh.use_bank("irankish")
    details = {"national_id": ID, "shares": SHARES, "items": [TEA]}
    shortcuts.checkout(RequestFactory().post("/"), "1", amount=50_000, description="Tea", **details)
    assert attempts().values(*details).get() == details


# Items.


@pytest.mark.parametrize("items", [None, []])
def test_the_default_basket_is_one_item(obh, items):
    obh.use_bank("snapppay")
    start(gateway="snapppay", customer_mobile=MOBILE, items=items)
    assert opened(obh)["snapppay"].items == [{"name": "Tea", "quantity": 1, "unit_amount": 50_000}]


def test_items_are_taken_as_typed_and_need_not_add_up(obh):
    obh.use_bank("snapppay")
    typed = {"name": " چای ", "quantity": "۲", "unit_amount": Decimal(20_000), "id": 71, "category": "Food"}
    gift = {"name": "Cup", "quantity": 1, "unit_amount": 0}
    attempt = obh.pay(start(gateway="snapppay", customer_mobile=MOBILE, items=(typed, gift)))
    assert attempt.items == [TEA | {"id": "71", "category": "Food"}, gift]
    assert (opened(obh)["snapppay"].items, obh.kept()) == ([TEA, gift], 50_000)


@pytest.mark.parametrize("banks", [(), ("saman",)])
def test_a_provider_that_wants_no_basket_ignores_it(obh, banks):
    obh.use_bank(*banks)
    assert obh.pay(start(items=[TEA])).status == "completed"


def test_bad_items_are_refused(obh):
    obh.use_bank("saman")
    flaws = [
        *({"name": value} for value in ("", " ", None, "x" * 201, ["Tea"])),
        *({"quantity": value} for value in (0, -1, 1.5, True, None, 1_000_001)),
        *({"unit_amount": value} for value in (-1, 0.5, "free", 10**18)),
        *({"id": "x" * 65}, {"category": "x" * 201}, {"price": 1}),
    ]
    for items in ("Tea", TEA, ["Tea"], [{"name": "Tea"}], [TEA] * 201, *([TEA | flaw] for flaw in flaws)):
        refusal(obh, "items", items=items)
    assert len(start(items=[TEA] * 200).items) == 200


# The gateways for an amount.


def test_the_list_leaves_out_gateways_that_cannot_take_the_amount(obh):
    obh.use_bank("zarinpal", "zibal", "saman")
    for amount, codes in {
        None: ["zarinpal", "saman", "zibal"],
        999: ["saman"],
        "۹۹۹۹": ["saman", "zibal"],
        Decimal(10_000): ["zarinpal", "saman", "zibal"],
        2_000_000_000: ["zarinpal", "saman", "zibal"],
        2_000_000_001: ["saman", "zibal"],
        4_000_000_001: ["saman"],
    }.items():
        assert list(listed(amount=amount)) == codes, amount
    assert [each.max_amount for each in listed().values()] == [2_000_000_000, None, 4_000_000_000]
    assert obh.calls == []


def test_the_default_in_the_list_is_the_bank_that_a_checkout_would_use(obh):
    obh.use_bank("zarinpal", "zibal", "saman")
    defaults = [code for code, each in listed(amount=5_000).items() if each.is_default]
    assert defaults == [start(amount=5_000).provider] == ["zibal"]


def test_a_bad_amount_for_the_list_is_named(obh):
    for amount in (0, -1, 1.5, "many"):
        with pytest.raises(InvalidPayment, match="amount"):
            services.list_gateways(amount=amount)


def test_snapppay_is_listed_with_its_own_texts_only_for_an_eligible_amount(obh):
    obh.use_bank("saman", "snapppay")
    offer = listed(amount=400_000)["snapppay"]
    assert (offer.display_name, offer.description) == (
        "پرداخت اقساطی با اسنپ‌پی",
        "چهار قسط ماهانهٔ 100,000 ریالی",
    )
    assert (offer.kind, offer.requires_customer_mobile, offer.is_default) == ("installment", True, False)
    assert list(listed(amount=obh.banks["snapppay"].limits[0] - 1)) == ["saman"]


def test_snapppay_is_asked_once_for_each_amount_and_account(obh):
    obh.use_bank("snapppay")
    obh.add_account("other", "snapppay")
    for _ in range(2):
        results = [
            listed(amount=400_000),
            listed(amount=100),
            listed(amount=400_000, account="other"),
            listed(),
        ]
        assert [bool(each) for each in results] == [True, False, True, True]
    assert sum(call.kind == "eligible" for call in obh.calls) == 3


@pytest.mark.parametrize("fault", ["outage", "lost_answer", "unknown_status", "inactive"])
def test_without_an_answer_snapppay_is_left_out_after_one_try_and_returns_later(obh, fault):
    obh.use_bank("saman", "snapppay")
    obh.inject(fault, on="eligible", times=None)
    assert list(listed(amount=400_000)) == ["saman"]
    assert sum(call.kind == "eligible" for call in obh.calls) == 1
    obh.come_up()
    assert list(listed(amount=400_000)) == ["saman", "snapppay"]


@pytest.mark.parametrize(("amount", "limit"), [(999, "1,000"), (4_000_000_001, "4,000,000,000")])
def test_an_amount_that_no_bank_takes_names_the_nearest_limit_to_the_customer(obh, amount, limit):
    obh.use_bank("zarinpal", "zibal")
    with translation.override("en"):
        assert f" {limit} " in refusal(obh, "amount", amount=amount).user_message


def test_a_national_id_that_the_bank_repeats_stays_out_of_the_log(obh, caplog):
    obh.use_bank("sadad")
    refusal = {"ResCode": "1200", "Description": f"NationalCode {ID} is not valid"}
    with answering(obh.banks["sadad"], "open", refusal), pytest.raises(OutcomeUnknown):
        start(national_id=ID)
    assert "is not valid" in caplog.text
    assert ID not in caplog.text


def test_gateways_are_frozen_values(obh):
    gateways = {gateway.code: gateway for gateway in services.list_gateways()}
    assert (gateways["zarinpal"].min_amount, gateways["sadad"].environment) == (10_000, "test")
    assert gateways["digipay"].requires_customer_mobile
    with pytest.raises(AttributeError):
        gateways["sadad"].code = "other"


@pytest.mark.parametrize(
    ("details", "field"),
    [
        ({"gateway": "sadad"}, "gateway"),
        ({"amount": 9_999}, "amount"),
        ({"gateway": "digipay"}, "customer_mobile"),
    ],
)
def test_what_no_bank_accepts_is_invalid(obh, details, field):
    obh.use_bank("zarinpal", "digipay")
    with pytest.raises(InvalidPayment) as caught:
        helpers.start(**details)
    assert (caught.value.details[0]["field"], attempts().count()) == (field, 0)
    listed = [(gateway.code, gateway.is_default) for gateway in services.list_gateways()]
    assert (listed, obh.calls) == ([("zarinpal", True), ("digipay", False)], [])
