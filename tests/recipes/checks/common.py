from django.contrib.auth.models import User

from obh_django.models import PaymentAttempt
from obh_django.testing import OBHTestMixin


class Shopper(OBHTestMixin):
    #: With none, the shop is hosted.
    gateways = ("zarinpal",)

    def setUp(self):
        super().setUp()
        self.obh.use_bank(*self.gateways)

    def sign_in(self, name="customer"):
        user = User.objects.get_or_create(username=name)[0]
        self.client.force_login(user)
        return user

    def press(self, url):
        """Press Pay, and return the attempt that it leads to."""
        pay_page = self.client.post(url).url
        return next(each for each in PaymentAttempt.objects.all() if each.get_absolute_url() == pay_page)
