"""The stand-in's bank page."""

from html import escape
from typing import Any

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Fake bank</title>
<style>
  body {{ margin: 0; background: #fff8e1; color: #222; font: 1rem/1.6 system-ui, sans-serif; text-align: center }}
  header {{ padding: .8rem; background: #222; color: #ffd54f; font-weight: 700 }}
  form {{ max-width: 24rem; margin: 3rem auto; padding: 1.5rem; background: #fff; border: 2px dashed #b58900 }}
  button {{ margin: .3rem; padding: .7rem 2rem; border: 1px solid #222; background: #fff; font: inherit }}
  button[value=pay] {{ background: #222; color: #fff }}
  small {{ display: block; margin-top: 1rem; color: #555; overflow-wrap: anywhere }}
</style>
<header>FAKE BANK: a stand-in for testing. No real money moves.</header>
<form method="post">
  <p><bdi>{description}</bdi></p>
  <h1>{amount:,} rials</h1>
  <p>{gateway} &middot; {status}</p>
  <button name="action" value="pay">Pay</button>
  <button name="action" value="cancel">Cancel</button>
  <small>{reference}<br>Referer: <span id="referer">{referer}</span></small>
</form>
</html>
"""


def page(payment: dict[str, Any], referer: str) -> bytes:
    shown = {name: escape(payment[name]) for name in ("description", "gateway", "status", "reference")}
    return _PAGE.format(**shown, amount=int(payment["amount"]), referer=escape(referer or "none")).encode()
