from urllib.parse import urljoin

import requests
from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_POST

from obh_django import accounts

FAULTS = {
    "lost_answer": (1, _("OBH will make the next payment, but its answer will be lost. Press Pay.")),
    "outage": (6, _("OBH will fail the next six tries, and then recover. Press Pay, and wait.")),
    "order_conflict": (1, _("OBH will already have another payment under the next order id. Press Pay.")),
}


@require_POST
def choose_fault(request: HttpRequest) -> HttpResponse:
    name = request.POST.get("fault", "")
    times, promise = FAULTS.get(name, (0, _("OBH will behave.")))
    if accounts.get().base_url().startswith("http://127.0.0.1:"):
        with requests.Session() as session:
            session.trust_env = False
            plan: dict[str, str | int] = {"name": name, "times": times, "on": "create"} if times else {}
            session.post(
                urljoin(accounts.get().base_url(), "/control/fault"), json=plan, timeout=5
            ).raise_for_status()
        messages.info(request, promise)
    else:
        messages.error(request, _("Faults need the stand-in OBH."))
    back = request.POST.get("next", "")
    return HttpResponseRedirect(back if url_has_allowed_host_and_scheme(back, None) else "/")
