"""What a line's status says about its money."""

import re
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache

from obh_django.books.comparing import cells

#: UNKNOWN is a word in a column of statuses that is none of ours.
KEPT, UNPAID, REVERSED, UNKNOWN = "kept", "unpaid", "reversed", "unknown"

# «پرداخت شده», "paid" and «تایید نشده» are left out. Each may mean paid but not verified, which some gateways keep.
_WORDS = {
    KEPT: """
        موفق، تراکنش موفق، پرداخت موفق، خرید موفق، موفقیت آمیز، تایید شده، پرداخت شده - تایید شده، بدون خطا،
        تسویه شده، واریز شده، در انتظار تسویه، در انتظار واریز، برگشت نخورده، برگشت نشده، استرداد نشده،
        ok، success، successful، succeeded، verified، confirmed، settled، no error
    """,
    UNPAID: """
        ناموفق، تراکنش ناموفق، پرداخت ناموفق، خرید ناموفق، پرداخت نشده، انجام نشده، در انتظار پرداخت، رد شده،
        خطا، خطای داخلی، خطای سوییچ، منقضی، منقضی شده، لغو، لغو شده، لغو شده توسط کاربر،
        انصراف، انصراف کاربر، انصراف از پرداخت،
        failed، failure، fail، unsuccessful، unpaid، not paid، error، declined، rejected، expired، trash،
        cancelled، canceled
    """,
    REVERSED: """
        برگشت، برگشتی، برگشت خورده، برگشت داده شده، برگشت وجه، برگشت به کارت، برگشت از خرید، بازگشت وجه،
        ریورس، ریورس شده، تراکنش ریورس شده، اصلاحیه، عودت، عودت وجه،
        استرداد، استرداد شده، تراکنش استرداد شده، استرداد وجه، مسترد شده،
        reverse، reversed، reversal، returned، refund، refunded
    """,
}
_MEANINGS = {cells.word(each): meaning for meaning, words in _WORDS.items() for each in words.split("،")}
#: However common a status is, it does not mean kept if it contains one of these.
_DOUBTS = [each for each, meaning in _MEANINGS.items() if meaning != KEPT]
_DOUBTS += ["نشده", "انتظار", "نامشخص", "بلوکه", "unverified", "pending", "unknown"]
_LONGEST = 100
_HEADING = re.compile(r"(?!.*(تاریخ|زمان|date|time)).*(وضعیت|نتیجه|status|result|state$)")

#: By the index of each column of statuses: the word that means kept there although we do not know it, if any.
Columns = Mapping[int, str | None]


def find_columns(headings: list[str], rows: list[list[str]], paid: list[list[str]]) -> Columns:
    """`rows` are the sample without its titles, and `paid` those that name payments which we took."""
    headed = {index for index, heading in enumerate(headings) if _HEADING.match(cells.word(heading))}
    known = {index for row in rows for index, cell in enumerate(row) if _meaning(cell[:_LONGEST])}
    found: dict[int, str | None] = {}
    for index in sorted(headed | known):
        said = (cells.word("".join(row[index : index + 1])) for row in paid)
        words = Counter(each for each in said if _MEANINGS.get(each) not in (UNPAID, REVERSED))
        if not words or KEPT in map(_MEANINGS.get, words):
            found[index] = None
            continue
        commonest, count = words.most_common(1)[0]
        # A column of descriptions may hold a known word by chance, but has no usual one.
        if index in headed or 2 * count >= words.total():
            found[index] = None if any(doubt in commonest for doubt in _DOUBTS) else commonest
    return found


def read(row: list[str], columns: Columns) -> tuple[set[str], str]:
    """What its statuses mean, and their text. A known word counts in any column, since the sample may miss one."""
    meanings, quoted = set(), []
    for index, cell in enumerate(row + [""] * (max(columns, default=0) + 1 - len(row))):
        if not cell[:1].isdigit() and (meaning := _meaning(cell[:_LONGEST])):
            meanings.add(meaning)
        elif index not in columns:
            continue
        elif cells.word(cell) != columns[index]:
            meanings.add(UNKNOWN)
        quoted.append(cell.strip())
    return meanings, " / ".join(filter(None, quoted))


@lru_cache(maxsize=1024)  # A status is repeated on every row.
def _meaning(cell: str) -> str | None:
    """Whole cells count, since «ناموفق» contains «موفق»."""
    return _MEANINGS.get(cells.word(cell))
