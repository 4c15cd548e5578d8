from django.db import models


class Order(models.Model):
    total = models.BigIntegerField()
    #: Until then, by the shared clock, shipping it hangs.
    hangs_until = models.FloatField()

    def __str__(self) -> str:
        return str(self.pk)


class Shipment(models.Model):
    """One row for each `payment_completed`. Nothing here prevents two for an order: obh_django must."""

    payment_reference = models.CharField(max_length=48)

    def __str__(self) -> str:
        return self.payment_reference
