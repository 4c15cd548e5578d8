from azbankgateways.urls import az_bank_gateways_urls
from django.urls import include, path

urlpatterns = [
    path("az/", az_bank_gateways_urls()),
    path("iranian/", include("django_iranian_payment.contrib.django.urls")),
]
