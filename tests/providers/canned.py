"""Answers and callbacks that a stand-in would not give by itself."""

import json
from dataclasses import replace
from unittest import mock

from obh_django.testing import Operation, json_response


def answering(bank, kind, document, status=200):
    """Calls of that kind get this answer, and the bank does nothing."""
    route = bank.route

    def canned(request):
        call = route(request)
        if isinstance(call, Operation) and call.kind == kind:
            return replace(call, run=lambda fault: json_response(status, document))
        return call

    return mock.patch.object(bank, "route", canned)


def come_back_with(tab, **changes):
    """Send the tab's callback with these fields changed."""
    return replace(tab, way_back=replace(tab.way_back, fields=tab.way_back.fields | changes)).come_back()


def sent(obh, kind):
    """The JSON body of each call of that kind."""
    return [json.loads(call.body) for call in obh.calls if call.kind == kind]
