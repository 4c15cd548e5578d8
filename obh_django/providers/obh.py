"""What every call to OBH shares: the service key, and the form of an error."""

from collections.abc import Mapping

import requests

from obh_django.conf import Secret
from obh_django.exceptions import OutcomeUnknown, ServiceRefused, Trouble
from obh_django.providers import http
from obh_django.providers.base import Provider
from obh_django.providers.values import Declined


class OBHProvider(Provider):
    name = "OBH"

    def secrets(self) -> list[Secret]:
        return [Secret(self.account.text("SERVICE_KEY").rpartition(".")[2]), *self.account.webhook_secrets()]

    def request(
        self,
        method: str,
        path: str,
        until: float,
        *,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> http.Response:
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
        return self.send(request, until)

    def read_error(self, response: http.Response) -> Declined:
        """A proxy can answer with any status, so only an error with a `code` is OBH's own."""
        error = http.as_object(http.json_object(response.body).get("error"))
        code = self.clean(error.get("code"))
        details = [
            {name: self.clean(http.as_object(item).get(name), 500) for name in ("field", "message")}
            for item in (error["details"][:10] if isinstance(error.get("details"), list) else [])
        ]
        sentences = [
            f"OBH answered {response.status} {code or 'without an error code'}.",
            self.clean(error.get("message"), 500),
            *(f"{detail['field']}: {detail['message']}" for detail in details),
        ]
        return Declined(
            code=code,
            message=" ".join(filter(None, sentences)),
            request_id=self.clean(response.headers.get("X-Request-Id")) or self.clean(error.get("requestId")),
            details=details or None,
        )

    def no_answer(self, response: http.Response, error: Declined) -> OutcomeUnknown | ServiceRefused:
        """The exception for an error that says nothing about the request itself."""
        remedy = self.remedy(response.status)
        trouble = Trouble.GONE if response.status == 410 else Trouble.UNCLEAR
        return (ServiceRefused if remedy else OutcomeUnknown)(
            f"{error.message} {remedy or 'Try again later, under the same key.'}",
            code=error.code or None,
            request_id=error.request_id or None,
            details=error.details,
            retry_after=response.retry_after,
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
