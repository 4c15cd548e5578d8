"""Loads the code before any fork, so that a process which is killed is cheap to replace."""

import gc

from django.core.management import load_command_class
from django.core.wsgi import get_wsgi_application
from django.urls import reverse

application = get_wsgi_application()
reverse("obh:return")
load_command_class("obh_django", "retry-pending")
gc.freeze()
