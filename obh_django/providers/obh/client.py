"""What every call to OBH shares: the service key, and the form of an error."""

import json
from collections.abc import Mapping
from typing import Any

import requests

from obh_django.conf import Secret
from obh_django.exceptions import OutcomeUnknown, ServiceRefused, Trouble
from obh_django.providers.http import Response
from obh_django.providers.provider import Provider
from obh_django.providers.values import Declined


def json_object(body: bytes) -> dict[str, Any]:
    """The object in `body`, or an empty one if it holds anything else."""
    try:
        return as_object(json.loads(body))
    except (ValueError, RecursionError):
        return {}


def as_object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


class OBHProvider(Provider):
    name = "OBH"

    def secret_values(self) -> list[Secret]:
        return [Secret(self.account.text("SERVICE_KEY").rpartition(".")[2]), *self.account.webhook_secrets()]

    def network_path(self) -> tuple[str, Secret | None]:
        return self.account.base_url(), None

    def request(
        self,
        method: str,
        path: str,
        *,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Response:
        """`path` starts with a slash, and `body` is JSON."""
        request = requests.Request(
            method,
            self.account.base_url() + path,
            data=body,
            headers={
                "Accept": "application/json",
                "Authorization": f"Bearer {self.account.service_key().value}",
                **({} if body is None else {"Content-Type": "application/json"}),
                **(headers or {}),
            },
        )
        return self._exchange(request)

    def read_error(self, response: Response) -> Declined:
        """A proxy can answer with any status, so only an error with a `code` is OBH's own."""
        error = as_object(json_object(response.content).get("error"))
        code = self.redacted(error.get("code"))
        details = [
            {name: self.redacted(as_object(item).get(name), 500) for name in ("field", "message")}
            for item in (error["details"][:10] if isinstance(error.get("details"), list) else [])
        ]
        sentences = [
            f"OBH answered {response.status_code} {code or 'without an error code'}.",
            self.redacted(error.get("message"), 500),
            *(f"{detail['field']}: {detail['message']}" for detail in details),
        ]
        return Declined(
            code=code,
            message=" ".join(filter(None, sentences)),
            request_id=self.redacted(response.headers.get("X-Request-Id"))
            or self.redacted(error.get("requestId")),
            details=details or None,
        )

    def no_answer(self, response: Response, error: Declined) -> OutcomeUnknown | ServiceRefused:
        """The exception for an error that says nothing about the request itself."""
        remedy = self.remedy(response.status_code)
        trouble = Trouble.GONE if response.status_code == 410 else Trouble.UNCLEAR
        return (ServiceRefused if remedy else OutcomeUnknown)(
            f"{error.message} {remedy or 'Try again later, under the same key.'}",
            code=error.code or None,
            request_id=error.request_id or None,
            details=error.details,
            trouble=trouble if error.code else Trouble.SILENT,
        )

    def remedy(self, status: int) -> str | None:
        """What the shop must do about a status that waiting does not mend."""
        if 300 <= status < 400 or status in {404, 405}:
            return f"Check {self.account.label('BASE_URL')}: it does not lead straight to OBH's API."
        return {
            401: f"Check {self.account.label('SERVICE_KEY')}: it is wrong or revoked.",
            403: "Ask OBH to activate the service, and check that no proxy blocks this server.",
            410: "This OBH has retired the hosted payment API. Set a bank's credentials to take payments.",
        }.get(status)
