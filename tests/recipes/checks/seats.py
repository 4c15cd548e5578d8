from django.test import TestCase
from shop.models import Booking, Seat

from obh_django import services

from .common import Shopper


class Hosted(Shopper, TestCase):
    gateways = ()

    def setUp(self):
        super().setUp()
        self.url = f"/seats/{Seat.objects.create(price=250_000).pk}/book/"
        self.sign_in("first")
        self.attempt = self.press(self.url)
        self.tab = self.obh.open_tab(self.attempt)

    def is_taken_for(self, name):
        self.sign_in(name)
        return self.client.post(self.url).status_code == 409

    def test_a_seat_is_held_for_ten_minutes_and_kept_once_it_is_paid(self):
        self.obh.advance(minutes=9)
        assert self.press(self.url) == self.attempt
        assert self.is_taken_for("second")
        self.tab.pay().come_back()
        self.obh.advance(days=1)
        assert self.is_taken_for("second")
        assert Booking.objects.get().is_paid

    def test_at_minute_eleven_nobody_is_sent_to_pay_and_the_seat_goes_to_the_next(self):
        self.obh.advance(minutes=11)
        assert "run out" in self.client.post(self.url).text
        assert self.client.get(self.attempt.get_absolute_url()).status_code == 200
        services.retry_pending()
        self.sign_in("second")
        self.obh.pay(self.press(self.url))

        self.tab.pay().come_back()
        self.attempt.refresh_from_db()
        if self.gateways:
            assert (self.attempt.outcome, self.obh.kept()) == ("unpaid", 250_000)
        else:
            assert services.accept_payment(self.attempt).outcome == "review"
        assert Booking.objects.get(is_paid=True).user.username == "second"


class Direct(Hosted):
    gateways = ("zarinpal",)

    def test_a_seat_whose_payment_is_being_confirmed_is_not_given_away(self):
        self.obh.advance(minutes=9)
        self.obh.inject("lost_answer", on="verify", times=None)
        self.tab.pay().come_back()
        self.obh.advance(minutes=2)
        services.retry_pending()
        assert self.is_taken_for("second")
        self.obh.come_up()
        self.obh.retry_pending()
        assert Booking.objects.get(is_paid=True).seat is not None
