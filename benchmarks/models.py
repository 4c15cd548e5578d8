from django.db import models


class HandWrittenPayment(models.Model):
    """The least that a merchant would store without this app."""

    order_id = models.CharField(max_length=191)
    amount = models.BigIntegerField()
    status = models.CharField(max_length=16, default="started")
    reference = models.CharField(max_length=48, blank=True)
    checkout_url = models.TextField(blank=True)

    def __str__(self) -> str:
        return self.order_id
