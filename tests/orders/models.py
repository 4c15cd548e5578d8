import uuid

from django.contrib.auth.models import AbstractBaseUser, PermissionsMixin
from django.db import models
from django.dispatch import receiver

from obh_django import signals


class User(AbstractBaseUser, PermissionsMixin):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    email = models.EmailField(unique=True)
    is_staff = True
    USERNAME_FIELD = "email"


class Order(models.Model):
    total = models.BigIntegerField(default=50_000)


class ShoeOrder(Order):
    pass


class GiftOrder(Order):
    class Meta:
        proxy = True


class UUIDOrder(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)


class TextOrder(models.Model):
    id = models.CharField(primary_key=True, max_length=50)


class Heard(models.Model):
    """A receiver's database write, which must happen exactly once for each signal."""

    signal = models.CharField(max_length=20)
    order_id = models.CharField(max_length=191)
    number = models.IntegerField()
    superseded = models.BooleanField()


NAMES = {
    getattr(signals, f"payment_{name}"): name for name in ("completed", "failed", "abandoned", "needs_review")
}


@receiver(list(NAMES))
def hear(signal, attempt, superseded, **kwargs):
    Heard.objects.create(
        signal=NAMES[signal], order_id=attempt.order_id, number=attempt.number, superseded=superseded
    )
