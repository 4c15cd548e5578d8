"""The last step of Oscar's checkout: to the bank, and back."""

import logging
from contextlib import suppress
from typing import Any
from uuid import UUID

from django.contrib import messages
from django.db import transaction
from django.http import Http404, HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext as _
from oscar.apps.checkout import signals, views
from oscar.core.loading import get_class, get_model

from obh_django import services
from obh_django.contrib.oscar import money, quotes
from obh_django.exceptions import InvalidPayment, ReconciliationError
from obh_django.logs import log
from obh_django.models import PaymentAttempt
from obh_django.shortcuts import checkout
from obh_django.web.situations import untaken_money_goes_back

Applicator = get_class("offer.applicator", "Applicator")
CheckoutSessionData = get_class("checkout.utils", "CheckoutSessionData")
Basket = get_model("basket", "Basket")
Order = get_model("order", "Order")


class PaymentDetailsView(views.PaymentDetailsView):  # type: ignore[misc]
    def get_checkout_details(self, order_number: object, submission: dict[str, Any]) -> dict[str, Any]:
        """Override it to give `checkout` further details, such as a `gateway` or a `national_id`."""
        return {"description": _("Order %(number)s") % {"number": order_number}}

    def dispatch(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        self.checkout_session = CheckoutSessionData(request)
        if "payment" in request.GET:
            return self._come_back(self._find_attempt(request.GET["payment"]))
        if not self.preview:
            return redirect("checkout:preview")  # The card's details are typed at the bank.
        if request.basket.is_empty and (frozen := self._own_basket(Basket.FROZEN)):
            # The customer pressed Back at the bank, or clicked twice. Let them go on.
            frozen.strategy, request.basket = request.strategy, frozen
            Applicator().apply(frozen, request.user, request)
        return super().dispatch(request, *args, **kwargs)

    def submit(self, **submission: Any) -> Any:
        basket, total = submission["basket"], submission["order_total"]
        if not total.incl_tax:
            return super().submit(**submission)
        rials, number = money.to_rials(total.incl_tax, total.currency), self.generate_order_number(basket)
        self.checkout_session.set_order_number(number)
        self.checkout_session.set_submitted_basket(basket)
        signals.pre_payment.send_robust(sender=self, view=self)
        try:
            return self._freeze_and_check_out(number, rials, submission)
        except InvalidPayment as error:  # Such as a total below the bank's least.
            log(logging.WARNING, f"Basket {basket.pk} cannot be paid: {error}")
            return self.render_preview(self.request, error=error.user_message)

    def _freeze_and_check_out(self, number: object, rials: int, submission: dict[str, Any]) -> HttpResponse:
        quote, way_back = quotes.write(number, submission), f"{self.request.path}?payment={{public_id}}"
        details = self.get_checkout_details(number, submission)
        details |= {"amount": rials, "success_url": way_back, "failure_url": way_back, "replace": True}
        row = Basket.objects.filter(pk=submission["basket"].pk)
        with transaction.atomic():
            # Not freeze(), which would save this request's copy over a basket that has just been ordered.
            row.filter(status__in=[Basket.OPEN, Basket.FROZEN]).update(status=Basket.FROZEN)
            basket = row.get()
            # The quote is stored after the checkout, so that the customer's address is not sent to hosted OBH.
            # It is taken out before one, since other metadata would replace the attempt that a tab may be paying.
            open_attempts = PaymentAttempt.current().for_order(basket).open()
            if earlier := open_attempts.first():
                metadata = earlier.metadata
                earlier.write(metadata={key: value for key, value in metadata.items() if key != "oscar"})
            response = checkout(self.request, basket, **details)
            if earlier:
                earlier.write(metadata=metadata)
            if attempt := open_attempts.filter(amount=rials, claimed_at=None).first():
                attempt.write(metadata=attempt.metadata | {"oscar": quote})
        return response

    def _come_back(self, attempt: PaymentAttempt) -> HttpResponse:
        """Only the browser that went to pay is shown the order, or given the basket."""
        if attempt.order_pk == str(self.checkout_session.get_submitted_basket_id()):
            if order := Order.objects.filter(basket_id=attempt.order_pk).first():
                return self._thank(order)
            if attempt.status == "started":  # It reached no bank, so there is nowhere to cancel it.
                with suppress(ReconciliationError):
                    services.close_attempt(attempt, version=attempt.version)
                return redirect(self.request.get_full_path())  # Its basket thaws once this request commits.
            # A tab that is still at the gateway keeps the attempt open. Its money goes back if the basket changes.
            if attempt.is_open and not attempt.is_being_paid and untaken_money_goes_back(attempt):
                Basket.objects.filter(pk=attempt.order_pk, status=Basket.FROZEN).update(status=Basket.OPEN)
            self._restore_basket()
        level = messages.SUCCESS if attempt.outcome == "paid" else messages.WARNING
        messages.add_message(self.request, level, attempt.user_message)
        return redirect("basket:summary")

    def _thank(self, order: Any) -> HttpResponse:
        self.checkout_session.flush()
        self.request.session["checkout_order_id"] = order.pk
        response = redirect(self.get_success_url())
        self.send_signal(self.request, response, order)
        return response

    def _restore_basket(self) -> None:
        """Oscar finds a user's thawed basket by itself, but forgets a guest's once it has seen it frozen."""
        newer_id = self.request.basket.pk
        thawed = self._own_basket(Basket.OPEN)
        if thawed and newer_id is None:
            thawed.strategy, self.request.basket = self.request.strategy, thawed
        elif thawed and newer_id != thawed.pk:
            self.request.basket.merge(thawed, add_quantities=False)

    def _own_basket(self, status: str) -> Any:
        return Basket.objects.filter(
            pk=self.checkout_session.get_submitted_basket_id(), status=status
        ).first()

    def _find_attempt(self, public_id: str) -> PaymentAttempt:
        with suppress(ValueError, PaymentAttempt.DoesNotExist):
            return PaymentAttempt.current().get(
                public_id=UUID(public_id), order_model=Basket._meta.label_lower
            )
        raise Http404
