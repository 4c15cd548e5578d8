from django.urls import path, re_path

from obh_django.web import callbacks, views, webhooks

app_name = "obh"
urlpatterns = [
    path("pay/<uuid:public_id>/", views.pay, name="pay"),
    re_path(r"^pay(?:/|$)", views.damaged_link),
    path("return/", views.customer_return, name="return"),
    path("callback/<uuid:public_id>/", callbacks.callback, name="callback"),
    path("status/<uuid:public_id>/", views.status, name="status"),
    path("webhook/", webhooks.webhook, name="webhook"),
    path("webhook/<str:account>/", webhooks.webhook, name="webhook"),
]
