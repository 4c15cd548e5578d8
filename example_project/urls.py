from django.contrib import admin
from django.urls import include, path

from example_project.demo.views import set_scene
from example_project.shop import views

urlpatterns = [
    path("", views.products, name="products"),
    path("buy/<int:pk>/", views.buy, name="buy"),
    path("orders/<uuid:token>/", views.order_detail, name="order"),
    path("orders/<uuid:token>/quantity/", views.change_quantity, name="change_quantity"),
    path("orders/<uuid:token>/pay/", views.pay, name="pay"),
    path("orders/<path:rest>/", views.order_not_found),
    path("obh/", include("obh_django.urls")),
    path("admin/", admin.site.urls),
    path("i18n/", include("django.conf.urls.i18n")),
    path("demo/<uuid:token>/", set_scene, name="set_scene"),
]
