from django.urls import include, path

urlpatterns = [path("obh/", include("obh_django.urls")), path("", include("tests.peers.urls"))]
