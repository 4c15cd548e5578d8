"""The stand-ins' pages. Each is in English and Persian, and says that it is no real gateway."""

import json
from html import escape
from typing import Any

from obh_django.testing.web import Response

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>Stand-in gateway</title>
<style>
  body {{ margin: 0; background: #fff8e1; color: #222; font: 1rem/1.6 system-ui, sans-serif; text-align: center }}
  header {{ padding: .8rem; background: #222; color: #ffd54f; font-weight: 700 }}
  main {{ padding: 0 1rem }}
  h1 {{ font-size: 1.6rem }}
  [lang=fa] {{ display: block }}
  .card {{ max-width: 24rem; margin: 2rem auto; padding: 1rem; background: #fff; border: 2px dashed #b58900;
    overflow-wrap: anywhere }}
  button {{ margin: .3rem; padding: .5rem 2rem; border: 1px solid #222; background: #fff; color: #222; font: inherit }}
  button[value=pay] {{ background: #222; color: #fff }}
  label {{ display: block; margin: .5rem }}
  small {{ display: block; margin-top: 1rem; color: #555 }}
  section {{ margin: 2rem 0; overflow-x: auto }}
  table {{ margin: auto; background: #fff; border-collapse: collapse }}
  th, td {{ padding: .3rem .7rem; border: 1px solid #ccc; white-space: pre }}
</style>
<header>{banner}</header>
<main>{content}</main>
</html>
"""
_PERSIAN = {
    "STAND-IN GATEWAY, for testing. No real money moves.": "درگاه آزمایشی، فقط برای آزمایش. پولی جابه‌جا نمی‌شود.",
    "Pay": "پرداخت",
    "Cancel": "انصراف",
    "Use another person's card": "پرداخت با کارت شخص دیگر",
    "Return to the shop": "بازگشت به فروشگاه",
    "There is no such payment.": "چنین پرداختی وجود ندارد.",
    "This page has been used, or has expired.": "این صفحه قبلاً باز شده یا مهلت آن گذشته است.",
    "The Referer is not on the shop's domain.": "نشانی ارجاع‌دهنده با دامنهٔ فروشگاه یکی نیست.",
    "No payments yet.": "هنوز پرداختی ثبت نشده است.",
    "Order": "سفارش",
    "Reference": "شمارهٔ مرجع",
    "Rials": "ریال",
    "Status": "وضعیت",
    "Card": "کارت",
    "Owner checked": "تطبیق کد ملی",
    "Shares": "سهم‌ها",
    "Download the report": "دریافت گزارش",
    "Month": "ماه",
    "Refunds": "بازپرداخت‌ها",
    "Token": "توکن",
    "Open the panel": "ورود به پنل",
    "A payment's or a refund's number": "شمارهٔ پرداخت یا بازپرداخت",
    "Search": "جست‌وجو",
    "Payments": "پرداخت‌ها",
    "Nothing was found.": "چیزی پیدا نشد.",
    "Time": "زمان",
    "Trace": "شمارهٔ پیگیری",
    "Receipt": "رسید",
    "Payment": "شمارهٔ مرجع پرداخت",
    "Successful": "موفق",
    "Not paid yet": "هنوز پرداخت نشده",
    "Not paid": "ناموفق",
    "Paid, not verified": "پرداخت‌شده، تأییدنشده",
    "Verified, not settled": "تأییدشده، تسویه‌نشده",
    "Returned to the customer": "به مشتری برگشته",
    "Refunded": "بازپرداخت‌شده",
    "Pending": "در انتظار",
    "Failed": "انجام نشد",
}
_PERSIAN_DIGITS = str.maketrans("0123456789,", "۰۱۲۳۴۵۶۷۸۹٬")


def payment(
    names: tuple[str, str],
    amount: int,
    *,
    description: str,
    reference: str,
    referer: str,
    fields: dict[str, str] | None = None,
    choices: dict[str, tuple[str, str]] | None = None,
    checks_owner: bool = False,
) -> Response:
    """The page where the customer pays or cancels. It posts `fields` and `action` to its own address."""
    rials = f"{amount:,}"
    options = [
        _option("radio", "choice", value, _both(*labels), checked=index == 0)
        for index, (value, labels) in enumerate((choices or {}).items())
    ]
    if checks_owner:
        options.append(_option("checkbox", "card_owner", "another", _say("Use another person's card")))
    return _page(f"""<form class="card" method="post">{_hidden(fields or {})}
  <p>{_both(*names)}</p>
  <h1>{_both(f"{rials} rials", f"{rials.translate(_PERSIAN_DIGITS)} ریال")}</h1>
  <p><bdi>{escape(description)}</bdi></p>{"".join(options)}
  <button name="action" value="pay" aria-label="Pay">{_say("Pay")}</button>
  <button name="action" value="cancel" aria-label="Cancel">{_say("Cancel")}</button>
  <small>{escape(reference)}<br>Referer: <span id="referer">{escape(referer or "none")}</span></small>
</form>""")


def post_back(url: str, fields: dict[str, Any], *, as_json: bool = False) -> Response:
    encoding = "text/plain" if as_json else "application/x-www-form-urlencoded"
    if as_json:
        # A form cannot send JSON as such. As plain text it sends `name=value`, so split the JSON at an `=`.
        name, _, value = json.dumps(fields | {"_": "="}).rpartition("=")
        fields = {name: value}
    return _page(f"""<form class="card" method="post" action="{escape(url)}" enctype="{encoding}">{_hidden(fields)}
  <button>{_say("Return to the shop")}</button>
</form>
<script>document.forms[0].submit()</script>""")


def problem(status: int, message: str) -> Response:
    return _page(f'<p class="card">{_say(message)}</p>', status)


def dashboard(tables: dict[str, list[dict[str, str]]], names: dict[str, tuple[str, str]]) -> Response:
    """A table for each provider, with its newest payment first."""
    return _page(
        "".join(
            f'<section id="{provider}"><h2>{_both(*names[provider])}</h2>{_table(rows[::-1])}'
            f"{_panel_link(provider) + _report_form(provider) if rows and provider != 'obh' else ''}</section>"
            for provider, rows in tables.items()
        )
    )


def panel(
    code: str,
    names: tuple[str, str],
    *,
    search: str,
    merchant: str | None,
    payments: list[dict[str, str]],
    refunds: list[dict[str, str]],
) -> Response:
    label = _say("A payment's or a refund's number")
    return _page(f"""<h1>{_both(*names)}</h1>
<form role="search">{_hidden({"merchant": merchant} if merchant else {})}
  <label>{label} <input name="q" value="{escape(search)}"></label>
  <button>{_say("Search")}</button>
</form>
<section id="payments"><h2>{_say("Payments")}</h2>{_panel_table(payments)}</section>
<section id="refunds"><h2>{_say("Refunds")}</h2>{_panel_table(refunds)}</section>
{_report_form(code)}""")


def _panel_table(rows: list[dict[str, str]]) -> str:
    """Newest first, and without the columns that this gateway never fills."""
    if not rows:
        return f"<p>{_say('Nothing was found.')}</p>"
    headings = [heading for heading in rows[0] if any(row[heading] for row in rows)]
    lines = ["".join(f"<th>{_say(heading)}</th>" for heading in headings)]
    for row in reversed(rows):
        cells = [_say(row[heading]) if heading == "Status" else escape(row[heading]) for heading in headings]
        lines.append("".join(f"<td>{cell}</td>" for cell in cells))
    return f"<table><tr>{'</tr><tr>'.join(lines)}</tr></table>"


def _panel_link(bank: str) -> str:
    return f'<p><a href="/control/panel/{bank}">{_say("Open the panel")}</a></p>'


def _report_form(bank: str) -> str:
    return f"""<form action="/control/report/{bank}.csv">
  <label>{_say("Month")} <input name="month" placeholder="1405/09" size="8"></label>
  <button>{_say("Download the report")}</button>
</form>"""


def _table(rows: list[dict[str, str]]) -> str:
    if not rows:
        return f"<p>{_say('No payments yet.')}</p>"
    lines = ["".join(f"<th>{_say(heading)}</th>" for heading in rows[0])]
    lines += ["".join(f"<td>{escape(cell)}</td>" for cell in row.values()) for row in rows]
    return f"<table><tr>{'</tr><tr>'.join(lines)}</tr></table>"


def _page(content: str, status: int = 200) -> Response:
    banner = _say("STAND-IN GATEWAY, for testing. No real money moves.")
    return Response(status, _PAGE.format(banner=banner, content=content).encode(errors="replace"))


def _hidden(fields: dict[str, Any]) -> str:
    return "".join(
        f'<input type="hidden" name="{escape(name)}" value="{escape(str(value))}">'
        for name, value in fields.items()
    )


def _option(kind: str, name: str, value: str, label: str, *, checked: bool = False) -> str:
    return f'<label><input type="{kind}" name="{name}" value="{escape(value)}"{" checked" * checked}> {label}</label>'


def _say(english: str) -> str:
    return _both(english, _PERSIAN[english])


def _both(english: str, persian: str) -> str:
    return f'<span>{escape(english, False)}</span> <span lang="fa" dir="rtl">{escape(persian)}</span>'
