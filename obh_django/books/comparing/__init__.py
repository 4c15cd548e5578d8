"""Compares the report that a bank's panel exports with our sessions.

`files` turns the report into rows, and `cells` reads one cell. `layout` finds the columns by what is in them, and
`sessions` looks up what we hold. `comparison` walks the rows, and `differences` says what each finding means.
"""

from obh_django.books.comparing.comparison import Comparison, compare
from obh_django.books.comparing.files import BadReport

__all__ = ["BadReport", "Comparison", "compare"]
