"""A small shop's pages, and an nginx in front of them. Chromium finds every *.localhost on the loopback."""

import re
import shutil
import socket
import subprocess
from contextlib import contextmanager

from django.contrib.auth.decorators import login_not_required
from django.http import HttpResponse, JsonResponse
from django.template import RequestContext, Template
from django.urls import include, path, reverse
from django.views.decorators.csrf import csrf_exempt

from obh_django import services
from obh_django.models import PaymentAttempt
from obh_django.shortcuts import checkout
from tests.helpers import ROOT, free_port, wait_until
from tests.orders.models import Order

ORDER_PAGE = """<!doctype html>
<html><head><title>Tea</title>{{ head|safe }}</head>
<body {{ body|safe }}>
  <h1 id="order">{{ outcome|default:"unpaid" }}, {% if is_known %}known{% else %}stranger{% endif %}</h1>
  <div id="part"><form method="post" {{ form|safe }}>{% csrf_token %}<button id="pay">Pay</button></form></div>
</body></html>"""
_HTMX = '<script src="/scripts/htmx.org/dist/htmx.min.js"></script>'
#: The ways in which the order's page can send its form.
KINDS = {
    "plain": {},
    "turbo": {"head": '<script src="/scripts/@hotwired/turbo/dist/turbo.es2017-umd.js"></script>'},
    "htmx": {"head": _HTMX, "form": 'hx-post="" hx-target="#part" hx-select="#part"'},
    "boost": {"head": _HTMX, "body": 'hx-boost="true"'},
}

FRONT_END = """<!doctype html>
<button id="pay">Pay</button><p id="message"></p>
<script>
  pay.onclick = async () => {
    const urls = await (await fetch("%(api)s", {method: "POST"})).json();
    sessionStorage.statusUrl = urls.status_url;
    location = urls.pay_url;
  };
  if (sessionStorage.statusUrl)
    fetch(sessionStorage.statusUrl).then((answer) => answer.json()).then((it) => (message.innerText = it.message));
</script>"""


@login_not_required
def order_page(request, kind, pk):
    order = Order.objects.get(pk=pk)
    if request.method == "POST":
        back = request.GET.get("back", request.path)
        details = {"success_url": back, "failure_url": back, "gateway": request.GET.get("bank")}
        return checkout(request, order, amount=order.total, description="Tea", **details)
    paid = PaymentAttempt.objects.for_order(order).filter(status="completed").exists()
    context = {**KINDS[kind], "outcome": paid and "paid", "is_known": "customer" in request.COOKIES}
    response = HttpResponse(Template(ORDER_PAGE).render(RequestContext(request, context)))
    response.set_cookie("customer", "1", samesite="Lax")
    return response


@login_not_required
def front_end(request):
    return HttpResponse(FRONT_END % {"api": request.GET.get("api", "")})


@csrf_exempt
@login_not_required
def api(request, pk):
    back = f"{request.headers['Origin']}/front/"
    attempt = services.prepare_payment(
        str(pk), amount=50_000, description="Tea", success_url=back, failure_url=back
    )
    status_url = request.build_absolute_uri(reverse("obh:status", args=[attempt.public_id]))
    urls = {"pay_url": attempt.pay_url, "status_url": status_url}
    return JsonResponse(urls, headers={"Access-Control-Allow-Origin": "*"})


urlpatterns = [
    path("obh/", include("obh_django.urls")),
    path("front/", front_end),
    path("api/<int:pk>/", api),
    path("<kind>/<int:pk>/", order_page),
]

NGINX = """daemon off; master_process off; pid nginx.pid; events {}
http {
  access_log off;
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  types { text/css css; text/javascript js; }
  map $host $policy { strict.localhost "%(policy)s"; }
  server {
    listen 127.0.0.1:%(port)d;
    add_header Referrer-Policy same-origin always;
    add_header Content-Security-Policy $policy always;
    location / { proxy_pass %(django)s; proxy_set_header Host $http_host; }
    location /static/ { alias %(static)s/; }
    location /scripts/ { alias %(scripts)s/; }
    location = /favicon.ico { return 204; }
  }
}"""


def documented_policy():
    """With the stand-ins in place of the banks' hosts."""
    (code,) = re.findall(
        r"```python\n([^`]*PAYMENT_HOSTS = [^`]*)```", (ROOT / "docs/recipes.md").read_text()
    )
    exec(code, recipe := {})
    policy = "; ".join(f"{name} {' '.join(sources)}" for name, sources in recipe["POLICY"].items())
    return policy.replace(" ".join(recipe["PAYMENT_HOSTS"]), "http://127.0.0.1:*")


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def nginx(folder, django_url, scripts):
    """Yields its port."""
    port = free_port()
    values = {"port": port, "django": django_url, "static": ROOT / "obh_django/static", "scripts": scripts}
    (folder / "nginx.conf").write_text(NGINX % (values | {"policy": documented_policy()}))

    def has_started():
        assert server.poll() is None, "nginx did not start."
        return is_listening(port)

    program = shutil.which("nginx") or "/usr/sbin/nginx"
    with subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as server:
        try:
            wait_until(has_started)
            yield port
        finally:
            server.terminate()
