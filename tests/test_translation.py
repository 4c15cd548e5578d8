import gettext
import json
import shutil
from dataclasses import dataclass
from decimal import Decimal

import pytest
from django.core.management import call_command
from django.template import Context, Template
from django.utils import translation

from tests.helpers import ROOT

CATALOGUE = "locale/fa/LC_MESSAGES/django"


@pytest.mark.skipif(not shutil.which("xgettext"), reason="needs GNU gettext")
@pytest.mark.parametrize("package", ["obh_django", "example_project"])
def test_every_string_is_translated_and_compiled(package, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / package, tmp_path / package))
    call_command("makemessages", "-l", "fa", "--no-wrap", "--no-obsolete", verbosity=0)
    lines = (tmp_path / package / f"{CATALOGUE}.po").read_text().splitlines()
    wanted = {json.loads(line.removeprefix("msgid ")) for line in lines if line.startswith("msgid ")}
    with (ROOT / package / f"{CATALOGUE}.mo").open("rb") as compiled:
        catalogue = gettext.GNUTranslations(compiled)._catalog
    assert wanted == {key if isinstance(key, str) else key[0] for key in catalogue}


@dataclass
class Money:
    amount: object
    currency: str

    def __str__(self):
        return f"{self.amount} {self.currency}"


@pytest.mark.parametrize(
    ("language", "amount", "shown"),
    [
        ("en", 1_250_005, "1,250,005 rials|125,000.5 tomans"),
        ("fa", 1_250_005, "۱٬۲۵۰٬۰۰۵ ریال|۱۲۵٬۰۰۰٫۵ تومان"),
        ("en", 0, "0 rials|0 tomans"),
        ("en", Money(Decimal("250000.00"), "IRR"), "250,000 rials|25,000 tomans"),
        ("en", Money(25_000, "IRT"), "250,000 rials|25,000 tomans"),
        ("fa", Money(5, "USD"), "5 USD|5 USD"),
        ("en", "<free>", "&lt;free&gt;|&lt;free&gt;"),
        ("en", Decimal("NaN"), "NaN|NaN"),
        ("en", None, "|"),
        ("en", "", "|"),
    ],
)
def test_amounts_name_their_unit(language, amount, shown):
    with translation.override(language):
        assert Template("{% load obh %}{{ a|rials }}|{{ a|tomans }}").render(Context({"a": amount})) == shown
