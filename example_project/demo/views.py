from uuid import UUID

import requests
from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.views.decorators.http import require_POST

from example_project.demo import stand_ins
from example_project.demo.models import WarehouseFault
from example_project.demo.scenes import NO_FAULT, SCENES
from example_project.shop.models import Order
from obh_django.models import Breaker


@require_POST
def set_scene(request: HttpRequest, token: UUID) -> HttpResponse:
    if (url := stand_ins.url()) is None:
        raise Http404("Only `make demo` has faults.")
    order = get_object_or_404(Order, token=token)
    scene = SCENES.get(request.POST.get("scene", ""), NO_FAULT)
    with requests.Session() as session:
        session.trust_env = False
        session.post(f"{url}control/fault", json=scene.fault, timeout=5).raise_for_status()
    Breaker.objects.all().delete()  # Or the shop would take half a minute to find a bank back up.
    WarehouseFault.objects.all().delete()
    if scene.breaks_warehouse:
        WarehouseFault.objects.create(order=order)
    Order.objects.filter(pk=order.pk, is_paid=False).update(account=scene.account)
    messages.info(request, scene.what_next)
    return redirect(order)
