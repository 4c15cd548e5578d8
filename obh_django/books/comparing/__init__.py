"""Compares the report that a gateway's panel exports with our sessions. It never agrees while anything is in doubt.

`files` turns the report into rows, and `layout` finds its columns. `lines` reads a row, with `cells` and `statuses`.
`sessions` looks up what we hold. `comparison` judges each line, `differences` says what each finding means, and
`result` puts it all into words.
"""

from obh_django.books.comparing.comparison import TIME_ZONE, compare
from obh_django.books.comparing.result import Comparison

__all__ = ["TIME_ZONE", "Comparison", "compare"]
