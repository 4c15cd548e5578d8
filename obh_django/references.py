"""An attempt's `reference`: OBH's for a hosted payment, and ours for one through a bank."""

import re
import secrets

from obh_django.providers.obh import Hosted
from obh_django.text import as_typed


def new() -> str:
    return f"PAY-{secrets.token_hex(8).upper()}"


def parse(text: str) -> str | None:
    reference = as_typed(text[:200]).upper()
    return reference if re.fullmatch(f"PAY-[0-9A-F]{{16}}|{Hosted.reference_pattern}", reference) else None
