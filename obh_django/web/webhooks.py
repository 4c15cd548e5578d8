"""The view at which hosted OBH says that a payment has ended."""

import logging

from django.core.exceptions import ImproperlyConfigured
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.http import require_POST

from obh_django import accounts
from obh_django.logs import log
from obh_django.providers.obh import Hosted
from obh_django.services import hosted
from obh_django.web.decorators import public


@public
@require_POST
def webhook(request: HttpRequest, account: str = accounts.DEFAULT) -> HttpResponse:
    body = request.read(Hosted.max_webhook_bytes + 1)
    if len(body) > Hosted.max_webhook_bytes:
        return _refuse_webhook(413, f"the body is over {Hosted.max_webhook_bytes} bytes")
    try:
        return _hear_webhook(request, body, Hosted(accounts.named_by_a_caller(account[:65])))
    except ImproperlyConfigured as error:
        log(logging.ERROR, "A setting is unusable: %s", str(error))
        return JsonResponse({"error": "The shop's settings need mending."}, status=503)


def _hear_webhook(request: HttpRequest, body: bytes, obh: Hosted) -> HttpResponse:
    if problem := obh.signature_problem(request.headers, body):
        return _refuse_webhook(403, problem)
    try:
        notice = obh.read_webhook(body)
    except ValueError as error:
        return _refuse_webhook(400, str(error))
    if notice:
        hosted.hear_webhook(notice, obh.account)
    return JsonResponse({"received": True})


def _refuse_webhook(status: int, problem: str) -> HttpResponse:
    log(logging.WARNING, "Refused a webhook: %s", problem)
    return JsonResponse({"error": f"Refused: {problem}."}, status=status)
