"""Routes that no real provider has: planning a fault, reading the ledger, a panel, a report and a dashboard."""

from __future__ import annotations

import json
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from obh_django.testing import pages, panel, report
from obh_django.testing.web import NOT_FOUND, Request, Response, json_response

if TYPE_CHECKING:
    from obh_django.testing.banks import StandInBank
    from obh_django.testing.server import StandIn


def route(server: StandIn, request: Request) -> Response:
    match request.method, *request.path:
        case "POST", "control", "fault":
            return _plan_fault(server, request)
        case "GET", "control", "ledger":
            return json_response(200, server.ledger.dump())
        case "GET", "control", "report", name if name.removesuffix(".csv") in server.banks:
            return _report(server.banks[name.removesuffix(".csv")], request)
        case "GET", "control", "panel", code if code in server.banks:
            search, merchant = request.query.get("q", ""), request.query.get("merchant")
            return panel.page(server.banks[code], search=search, merchant=merchant)
        case "GET", "":
            return _dashboard(server)
    return NOT_FOUND


def _plan_fault(server: StandIn, request: Request) -> Response:
    """A plan replaces every earlier one, so an empty plan ends all faults."""
    faults = {"": server.faults} | server.own_faults
    try:
        plan = json.loads(request.body)
        fault = dict(plan)
        if (provider := fault.pop("provider", None) or "") not in faults:
            raise ValueError(
                f"There is no provider {provider!r}. Choose from {', '.join(server.own_faults)}."
            )
        for each in faults.values():
            each.clear()
        if fault:
            faults[provider].inject(**fault)
    except (TypeError, ValueError) as error:
        return json_response(400, {"error": str(error)})
    return json_response(200, {"data": plan})


def _report(bank: StandInBank, request: Request) -> Response:
    merchant = request.query.get("merchant")
    payments = [each for each in list(bank.payments.values()) if merchant in (None, each.merchant)]
    try:
        body = report.as_csv(payments, request.query.get("month", ""))
    except ValueError as error:
        return json_response(400, {"error": str(error)})
    download = f'attachment; filename="{bank.code}.csv"'
    return Response(200, body, {"Content-Type": "text/csv; charset=utf-8", "Content-Disposition": download})


def _dashboard(server: StandIn) -> Response:
    books = server.ledger.dump()
    tables = {
        "obh": [
            {
                "Order": payment["externalOrderId"] or "",
                "Reference": payment["reference"],
                "Rials": f"{int(payment['amount']):,}",
                "Status": payment["status"],
            }
            for payment in books["payments"].values()
        ]
    }
    for name, payments in books["banks"].items():
        tables[name] = [
            {
                "Order": payment["order_number"],
                "Reference": payment["receipt"],
                "Rials": f"{payment['amount']:,}",
                "Status": payment["state"],
                "Card": payment["card"],
                "Owner checked": "✓" if payment["national_id"] else "",
                "Shares": "\n".join(f"{iban}: {rials:,}" for iban, rials in payment["shares"].items()),
                "Refunds": "\n".join(
                    f"{refund['amount']:,} ({datetime.fromtimestamp(refund['at'], UTC):%Y-%m-%d %H:%M} UTC)"
                    for refund in payment["refunds"]
                ),
                "Token": token if len(token) <= 64 else f"{token[:63]}…",
            }
            for token, payment in payments.items()
        ]
    names = {code: bank.display_names for code, bank in server.banks.items()}
    return pages.dashboard(tables, names | {"obh": ("OBH", "")})
