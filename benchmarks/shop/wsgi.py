"""Loads the views before gunicorn forks, so that a worker which is killed is cheap to replace."""

from django.urls import reverse

from example_project.wsgi import application

__all__ = ["application"]

reverse("products")
