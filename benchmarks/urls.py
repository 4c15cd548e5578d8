from django.contrib import admin
from django.urls import include, path

urlpatterns = [path("obh/", include("obh_django.urls")), path("admin/", admin.site.urls)]
