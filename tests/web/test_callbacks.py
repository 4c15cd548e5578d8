"""A callback is hard to lose, and signs nobody out."""

import sqlite3
import threading
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
from django.db import OperationalError, connections, router

from obh_django.models import PaymentAttempt
from tests.helpers import commits, fresh, prepare
from tests.web.test_checkout import Form

WRITES, EVERYTHING = ("INSERT", "UPDATE", "DELETE"), ("",)


@contextmanager
def database_refusing(statements, times=float("inf")):
    refused = []

    def refuse(execute, sql, *arguments):
        if sql.startswith(statements) and len(refused) < times:
            refused.append(sql)
            raise OperationalError("the database is away")
        return execute(sql, *arguments)

    with connections[router.db_for_write(PaymentAttempt)].execute_wrapper(refuse):
        yield
    assert refused


def paid_tab(obh, bank="mellat"):
    obh.use_bank(bank)
    attempt = prepare(success_url="/thanks/")
    return attempt, obh.open_tab(attempt).pay()


@commits
@pytest.mark.parametrize("statements", [WRITES, EVERYTHING], ids=["busy", "away"])
def test_a_callback_waits_for_the_database(obh, statements):
    _, tab = paid_tab(obh)
    with database_refusing(statements, times=1):
        assert tab.come_back().url == "/thanks/"
    assert obh.kept() == 50_000


@commits
def test_a_callback_outlasts_the_timeout_of_a_busy_sqlite_file(obh):
    connection = connections[router.db_for_write(PaymentAttempt)]
    if connection.vendor != "sqlite":
        pytest.skip("It locks an SQLite file.")
    _, tab = paid_tab(obh)
    connection.cursor().execute("PRAGMA busy_timeout = 0")
    rival = sqlite3.connect(connection.settings_dict["NAME"], check_same_thread=False)
    rival.execute("BEGIN IMMEDIATE")
    threading.Timer(0.3, rival.close).start()
    assert (tab.come_back().url, obh.kept()) == ("/thanks/", 50_000)


@commits
@pytest.mark.parametrize("bank", ["mellat", "zarinpal"])
def test_past_the_deadline_it_is_logged_and_its_page_can_send_it_again(obh, client, caplog, settings, bank):
    attempt, tab = paid_tab(obh, bank)
    settings.OBH_DEADLINE = 0.1
    with database_refusing(WRITES):
        page = tab.come_back()
        for url in (attempt.get_absolute_url(), f"/obh/status/{attempt.public_id}/"):
            assert client.get(url).status_code == 200
    assert (page.status_code, "tries again by itself" in page.text, obh.kept()) == (503, True, 0)
    (line,) = [each.message for each in caplog.records if "during a callback" in each.message]
    receipt = obh.banks[bank].payments[tab.token].receipt if bank == "mellat" else "none"
    assert f"{fresh(attempt).sessions[0].order_number}), paid, receipt {receipt}" in line

    settings.OBH_DEADLINE = 25
    client.post(urlsplit(tab.way_back.url).path, Form(page).fields)
    assert (fresh(attempt).outcome, obh.kept()) == ("paid", 50_000)


@commits
def test_a_callback_that_cannot_be_read_is_not_sent_again_empty(obh, client, settings):
    _, tab = paid_tab(obh)
    settings.OBH_DEADLINE = 0.1
    with database_refusing(EVERYTHING):
        page = client.post(urlsplit(tab.way_back.url).path, "[", "application/json")
    assert (page.status_code, Form(page).action) == (400, None)


@commits
def test_a_waiting_page_goes_on_reloading_while_the_database_is_away(obh, client):
    _, tab = paid_tab(obh)
    obh.inject("outage", times=None, on="verify")
    url = tab.come_back().url
    with database_refusing(EVERYTHING):
        page = client.get(url)
    assert (page.status_code, 'http-equiv="refresh"' in page.text) == (503, True)


def writes_to_the_session(get_response):
    def middleware(request):
        request.session["before"] = 1
        response = get_response(request)
        request.session["after"] = 1
        response.set_cookie("visitor", "new")
        return response

    return middleware


def needs_a_customer(request):
    raise AssertionError("The shop's context processor ran.")


@commits
def test_no_answer_to_a_callback_sets_a_cookie_or_runs_a_context_processor(obh, client, settings):
    _, tab = paid_tab(obh)
    path = urlsplit(tab.way_back.url).path
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, f"{__name__}.writes_to_the_session"]
    options = {"context_processors": [f"{__name__}.needs_a_customer"]}
    settings.TEMPLATES = [{**settings.TEMPLATES[0], "OPTIONS": options}]

    answers = [client.post(path, {"ResCode": "?"}), client.post(f"/obh/callback/{'0' * 8}{path[-29:]}")]
    answers.append(client.put(path))
    settings.OBH_DEADLINE = 0.1
    with database_refusing(WRITES, times=1):
        answers.append(tab.come_back())
    settings.OBH_DEADLINE = 25
    answers.append(tab.come_back())
    assert [each.status_code for each in answers] == [400, 404, 405, 503, 302]
    assert [each.cookies for each in answers] == [{}] * 5
    assert set(client.get("/obh/webhook/").cookies) == {"sessionid", "visitor"}


def test_an_old_callback_leads_to_no_page_of_the_shops(obh, client, clock):
    _, tab = paid_tab(obh)
    assert tab.come_back().url == "/thanks/"
    clock.advance(days=400)
    page = client.get(tab.come_back().url)
    assert ("was received" in page.text, "/thanks/" in page.text) == (True, False)


@commits
@pytest.mark.parametrize("trouble", ["unreadable", "too long", "a busy database"])
def test_an_old_callback_that_is_not_stored_shows_nothing_of_its_order(obh, client, clock, settings, trouble):
    obh.use_bank("mellat")
    order_page = "/orders/{public_id}/"
    attempt = prepare(description="Saffron", success_url=order_page, failure_url=order_page)
    tab = obh.open_tab(attempt).cancel()
    clock.advance(days=400)
    if trouble == "a busy database":
        settings.OBH_DEADLINE = 0.1
        with database_refusing(WRITES):
            page = tab.come_back()
    else:
        fields = {"padding": "x" * 20_000} if trouble == "too long" else {"ResCode": "?"}
        page = client.post(urlsplit(tab.way_back.url).path, fields)
    assert page.status_code >= 400
    assert (str(attempt.public_id) in page.text, "Saffron" in page.text) == (False, False)


def test_an_old_reference_leads_back_to_its_own_accounts_shop(obh, client, clock, settings):
    obh.add_account("books", "mellat")
    settings.OBH_ACCOUNTS["books"]["SHOP_URL"] = "https://books.example/"
    attempt = obh.pay(prepare(account="books"))
    clock.advance(days=1)
    page = client.get("/obh/return/", {"obh_reference": attempt.reference})
    assert 'href="https://books.example/"' in page.text
