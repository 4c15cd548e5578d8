"""How services call providers: time budgets, the retry rule, and what is known of each provider."""

from obh_django.services.calling.budgets import Budget
from obh_django.services.calling.conditions import Condition
from obh_django.services.calling.rounds import NO_ANSWER, Call, Round, Work, ask, bank_of, run, was_called

__all__ = ["NO_ANSWER", "Budget", "Call", "Condition", "Round", "Work", "ask", "bank_of", "run", "was_called"]
