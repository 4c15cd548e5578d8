"""Staff at the admin's pages, through the test client."""

import re
from html import unescape

from django.contrib.auth.models import Permission
from django.test import Client

from tests.helpers import (
    fresh,
)
from tests.orders.models import User

LIST = "/office/obh_django/paymentattempt/"


def listed(staff, **query):
    return list(staff.get(LIST, query).context["cl"].result_list)


def buttons(client, attempt):
    return re.findall(r'formaction="[^"]+/(\w+)/"', client.get(f"{LIST}{attempt.pk}/change/").text)


def advice(client, attempt):
    """What the attempt's page says to do, by the title of each review."""
    page = unescape(page_of(client, attempt).text)
    return dict(re.findall(r"<h2>(.*)</h2>\s*<p>.*</p>\s*<p><strong>What to do:</strong> (.*)</p>", page))


def numbers_in(html):
    """The numbers that staff are given to find at a gateway."""
    return re.findall(r'class="obh-number"[^>]*>([^<]*)<', html)


def act(staff, action, selection, **extra):
    return staff.post(
        LIST, {"action": action, "_selected_action": [each.pk for each in selection], **extra}, follow=True
    )


def page_of(client, attempt):
    return client.get(f"{LIST}{attempt.pk}/change/")


def press(client, attempt, name, page=None):
    """Press a button on the attempt's page, which may have been open for a while."""
    version = re.findall(r'name="version" value="([^"]*)"', (page or page_of(client, attempt)).text)
    return client.post(
        f"{LIST}{attempt.pk}/{name}/", {"version": version or fresh(attempt).version}, follow=True
    )


def submit(staff, page, **typed):
    """Submit the page's decision form, as a browser would."""
    target, form = re.search(r'action="([^"]+)" class="obh-decision">(.*?)</form>', page.text, re.S).groups()
    hidden = {}
    for name, value in re.findall(r'type="hidden" name="([\w-]+)" value="([^"]*)"', form):
        hidden.setdefault(name, []).append(unescape(value))
    return staff.post(unescape(target), hidden | typed, follow=True)


def confirm(staff, page, note="Checked.", **typed):
    return submit(staff, page, note=note, confirm="yes", **typed)


def ask_refund(staff, attempt, amount, button="send_refund"):
    return submit(staff, press(staff, attempt, button), amount=amount)


def told(page):
    [message] = page.context["messages"]
    return f"{message.level_tag}: {message}"


def member(*permissions):
    user = User.objects.create(email=f"{'.'.join(permissions)}@shop.example")
    user.user_permissions.set(
        Permission.objects.filter(codename__in=[f"{p}_paymentattempt" for p in permissions])
    )
    client = Client()
    client.force_login(user)
    return client
