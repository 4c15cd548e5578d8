"""Reports to OBH of payments that went straight through a bank."""

import json
import re
from datetime import UTC, datetime

from django.utils import timezone

from obh_django.providers.obh.client import OBHProvider, as_object, json_object
from obh_django.providers.obh.values import Snapshot
from obh_django.providers.values import Declined


class Finance(OBHProvider):
    code = "reports"
    gateways = ("zarinpal", "sadad", "mellat", "digipay")
    max_order_id_length = 160

    def ping(self) -> None:
        response = self.request("GET", "/finance/ping")
        answer = json_object(response.content)
        if response.status_code != 200 or as_object(answer.get("data", answer)).get("ok") is not True:
            raise self.no_answer(response, self.read_error(response))

    def report(self, snapshot: Snapshot) -> Declined | None:
        """OBH knows a report by its reference, so it is safe to repeat."""
        response = self.request("POST", "/finance/events", body=_event(snapshot))
        error = self.read_error(response)
        if response.status_code in {200, 201} and json_object(response.content) and not error.code:
            return None
        if response.status_code in {400, 409, 413, 415, 422} and error.code:
            return error
        raise self.no_answer(response, error)

    def remedy(self, status: int) -> str | None:
        if status in {404, 405, 410}:
            return (
                f"This server takes no reports. Check {self.account.label('BASE_URL')}, "
                f"or set {self.account.label('REPORTS')} to false."
            )
        return super().remedy(status)


def _event(snapshot: Snapshot) -> bytes:
    is_completed = snapshot.status == "completed"
    installment = {"purchaseType": snapshot.installment, "count": None} if snapshot.installment else None
    event = {
        "type": "payment.snapshot",
        "eventId": f"{snapshot.reference}:{snapshot.status}",
        "sentAt": _time(timezone.now()),
        "data": {
            "reference": snapshot.reference,
            "orderId": snapshot.order_id,
            "attempt": snapshot.number,
            "gateway": snapshot.gateway,
            "gatewayOrderId": str(snapshot.order_number),
            "amount": str(snapshot.amount),
            "currency": "IRR",
            "description": snapshot.description or snapshot.order_id,
            "status": snapshot.status,
            "environment": snapshot.environment,
            "providerReference": snapshot.reference_number or None,
            "traceNumber": snapshot.trace_number or None,
            "maskedCardNumber": snapshot.masked_card_number[:32] or None,
            "resultCode": int(snapshot.code) if re.fullmatch(r"-?[0-9]{1,9}", snapshot.code) else None,
            "resultText": None,
            "installment": installment,
            "createdAt": _time(snapshot.created_at),
            "callbackReceivedAt": _time(snapshot.called_back_at),
            "completedAt": _time(snapshot.ended_at) if is_completed else None,
            "failedAt": None if is_completed else _time(snapshot.ended_at),
        },
    }
    return json.dumps(event).encode()


def _time(moment: datetime | None) -> str | None:
    return moment.astimezone(UTC).isoformat(timespec="milliseconds") if moment else None
