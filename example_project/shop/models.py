import uuid

from django.conf import settings
from django.db import models
from django.db.models import F
from django.urls import reverse
from django.utils.translation import get_language
from django.utils.translation import gettext_lazy as _

PERSIAN_DIGITS = str.maketrans("0123456789", "۰۱۲۳۴۵۶۷۸۹")


class Product(models.Model):
    name = models.CharField(_("English name"), max_length=100)
    persian_name = models.CharField(_("Persian name"), max_length=100)
    colour = models.CharField(_("colour"), max_length=7, default="#17665b")
    price = models.BigIntegerField(_("price in rials"))
    stock = models.PositiveIntegerField(_("stock"))
    needs_national_id = models.BooleanField(_("paid only with the buyer's own card"), default=False)
    seller_iban = models.CharField(_("IBAN of another seller"), max_length=26, blank=True)

    class Meta:
        verbose_name = _("product")
        verbose_name_plural = _("products")

    def __str__(self) -> str:
        return self.persian_name if get_language() == "fa" else self.name


class Order(models.Model):
    """Lock the row with select_for_update() before calling a method that changes it."""

    # The shop has no accounts, so an unguessable URL stands in for a login.
    token = models.UUIDField(default=uuid.uuid4, unique=True, editable=False)
    product = models.ForeignKey(Product, models.PROTECT, verbose_name=_("product"))
    quantity = models.PositiveIntegerField(_("quantity"), default=1)
    reserved = models.PositiveIntegerField(_("reserved"), default=0)
    is_paid = models.BooleanField(_("paid"), default=False)
    # The merchant account that gets the money. A shop with one account needs no such field.
    account = models.CharField(_("account"), max_length=64, default="default")

    class Meta:
        verbose_name = _("order")
        verbose_name_plural = _("orders")

    def __str__(self) -> str:
        text = f"{self.quantity} × {self.product}"
        return text.translate(PERSIAN_DIGITS) if get_language() == "fa" else text

    def get_absolute_url(self) -> str:
        return reverse("order", args=[self.token])

    @property
    def total(self) -> int:
        return self.quantity * self.product.price

    @property
    def shares(self) -> dict[str, int] | None:
        """The bank pays another seller directly, and the shop a tenth."""
        if not self.product.seller_iban:
            return None
        commission = self.total // 10
        return {self.product.seller_iban: self.total - commission, settings.SHOP_IBAN: commission}

    @property
    def is_in_stock(self) -> bool:
        return self.quantity <= self.reserved + self.product.stock

    def reserve(self, quantity: int) -> bool:
        """Hold exactly `quantity` items for this order. Return False if the shop has too few."""
        extra = quantity - self.reserved
        if not Product.objects.filter(pk=self.product_id, stock__gte=extra).update(stock=F("stock") - extra):
            return False
        self.reserved = quantity
        self.save(update_fields=["reserved"])
        return True


class Shipment(models.Model):
    """One row for each fulfilment, which staff then send. Nothing here prevents two: obh_django does."""

    order = models.ForeignKey(Order, models.CASCADE, related_name="shipments")
    payment_reference = models.CharField(max_length=48)
    sent_at = models.DateTimeField(null=True, blank=True)

    def __str__(self) -> str:
        return self.payment_reference
