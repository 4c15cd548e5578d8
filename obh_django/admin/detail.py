"""An attempt's own page."""

import json

from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext

from obh_django import dates
from obh_django.admin import columns, guidance
from obh_django.admin.deciding import DecidingAdmin
from obh_django.admin.operations import OPERATIONS
from obh_django.models import HistoryEntry, Report, balance


class DetailAdmin(DecidingAdmin):
    def detail_view(self, request: HttpRequest, object_id: int) -> HttpResponse:
        attempt = self._get(request, object_id)
        siblings = self.get_queryset(request).filter(order_id=attempt.order_id)
        others = list(siblings.exclude(pk=attempt.pk).order_by("number"))
        buttons = {
            name: operation.label_for(attempt)
            for name, operation in OPERATIONS.items()
            if self._may(request, operation) and not operation.obstacle(attempt)
        }
        context = {
            **columns.rows([attempt])[0],
            "summary": guidance.summary(attempt),
            "reviews": guidance.reviews(
                attempt,
                paid_by_another=any(other.pays_order for other in others),
                buttons=buttons,
                may_decide=self.has_reconcile_permission(request),
            ),
            "buttons": buttons,
            "order_link": columns.order_link(self.admin_site, request, attempt),
            "provider": columns.name_of(attempt.provider),
            "sessions": [
                (session, columns.name_of(session.bank), guidance.SESSIONS.get(session.state))
                for session in attempt.read_sessions()
            ],
            "refunds": balance.refunds(attempt),
            "left": balance.left(attempt),
            "report": Report.current().filter(attempt=attempt).first(),
            "others": columns.rows(others),
            "history": HistoryEntry.current().filter(attempt=attempt).select_related("refund"),
        }
        if body := bytes(attempt.request_body):
            context["stored_request"] = json.dumps(json.loads(body), indent=2, ensure_ascii=False)
        names = {"order": attempt.order_id, "number": dates.local_digits(attempt.number)}
        return self._render(
            request, "detail", gettext("Order %(order)s, attempt %(number)s") % names, **context
        )
