from obh_django.contrib import oscar


class PaymentDetailsView(oscar.PaymentDetailsView):
    pass
