from django.contrib import admin

from example_project.shop.models import Order, Product

admin.site.register(Product, list_display=["name", "price", "stock"])
admin.site.register(
    Order, list_display=["id", "product", "quantity", "is_paid"], readonly_fields=["reserved"]
)
