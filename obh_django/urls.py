from django.urls import path, re_path

from obh_django import views

app_name = "obh"
urlpatterns = [
    path("pay/<uuid:public_id>/", views.pay, name="pay"),
    re_path(r"^pay(?:/|$)", views.damaged_link),
    path("return/", views.customer_return, name="return"),
    path("callback/<uuid:public_id>/", views.callback, name="callback"),
    path("status/<uuid:public_id>/", views.status, name="status"),
    path("webhook/", views.webhook, name="webhook"),
    path("webhook/<str:account>/", views.webhook, name="webhook"),
]
