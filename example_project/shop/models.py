import uuid

from django.db import models
from django.db.models import F
from django.urls import reverse
from django.utils.translation import get_language


class Product(models.Model):
    name = models.CharField(max_length=100)
    persian_name = models.CharField(max_length=100)
    colour = models.CharField(max_length=7, default="#17665b")
    price = models.BigIntegerField("price in rials")
    stock = models.PositiveIntegerField()

    def __str__(self) -> str:
        return self.persian_name if get_language() == "fa" else self.name


class Order(models.Model):
    """Lock the row with select_for_update() before calling a method that changes it."""

    # The shop has no accounts, so an unguessable URL stands in for a login.
    token = models.UUIDField(default=uuid.uuid4, unique=True)
    product = models.ForeignKey(Product, models.PROTECT)
    quantity = models.PositiveIntegerField(default=1)
    reserved = models.PositiveIntegerField(default=0)
    is_paid = models.BooleanField(default=False)
    # The merchant account that gets the money. A shop with one account needs no such field.
    account = models.CharField(max_length=64, default="default")

    def __str__(self) -> str:
        return f"{self.quantity} × {self.product}"

    def get_absolute_url(self) -> str:
        return reverse("order", args=[self.token])

    @property
    def total(self) -> int:
        return self.quantity * self.product.price

    def reserve(self, quantity: int) -> bool:
        """Hold exactly `quantity` items for this order. Return False if the shop has too few."""
        extra = quantity - self.reserved
        if not Product.objects.filter(pk=self.product_id, stock__gte=extra).update(stock=F("stock") - extra):
            return False
        self.reserved = quantity
        self.save(update_fields=["reserved"])
        return True


class Shipment(models.Model):
    """One row for each fulfilment. Nothing here prevents two: obh_django does."""

    order = models.ForeignKey(Order, models.CASCADE, related_name="shipments")
    payment_reference = models.CharField(max_length=48)
    sent_at = models.DateTimeField(null=True, blank=True)

    def __str__(self) -> str:
        return self.payment_reference
