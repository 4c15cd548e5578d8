"""A stand-in OBH, and a kit for testing a shop against it. See docs/testing.md."""

from obh_django.testing.kit import OBH, OBHTestMixin

__all__ = ["OBH", "OBHTestMixin"]
