from obh_django.management.commands.retry_pending import Command

__all__ = ["Command"]
