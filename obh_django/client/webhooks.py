import hmac
import re

from django.utils import timezone

from obh_django import conf

MAX_CLOCK_SKEW = 300


def signature_problem(header: str, body: bytes) -> str | None:
    """Say why `header` is not OBH's signature of `body`, or return None if it is."""
    secrets = conf.webhook_secrets()
    if not secrets:
        return "OBH_WEBHOOK_SECRET is not set"
    timestamp = re.search(r"(?:^|, ?)t=([0-9]{1,12})(?:,|$)", header)
    offered = re.findall(r"(?:^|, ?)v1=([0-9a-fA-F]{64})(?=,|$)", header)
    if not timestamp or not offered:
        return "the OBH-Signature header is missing or malformed"
    signed = timestamp[1].encode() + b"." + body
    expected = [hmac.digest(secret.value.encode(), signed, "sha256") for secret in secrets]
    if not any(hmac.compare_digest(ours, bytes.fromhex(theirs)) for ours in expected for theirs in offered):
        return "the signature is wrong"
    if abs(timezone.now().timestamp() - int(timestamp[1])) > MAX_CLOCK_SKEW:
        return f"the timestamp is more than {MAX_CLOCK_SKEW} s from this server's clock"
    return None
