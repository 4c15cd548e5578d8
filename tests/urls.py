from django.contrib import admin
from django.contrib.auth.decorators import login_not_required
from django.urls import include, path

from obh_django.admin import PaymentAttemptAdmin
from obh_django.models import PaymentAttempt
from obh_django.shortcuts import checkout
from tests.orders.models import Order

office = admin.AdminSite(name="office")
office.register(PaymentAttempt, PaymentAttemptAdmin)
office.register(Order)


@login_not_required
def pay(request, pk):
    order = Order.objects.get(pk=pk)
    details = {"success_url": "/thanks/", "failure_url": "/cart/", "replace": "replace" in request.POST}
    return checkout(request, order, amount=order.total, description="Tea", **details)


urlpatterns = [
    path("obh/", include("obh_django.urls")),
    path("pay/<int:pk>/", pay),
    path("admin/", admin.site.urls),
    path("office/", office.urls),
]
