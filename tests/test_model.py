"""Customers, faults, staff, crashes and the clock, interleaved at random and checked against the providers' books.

MODEL_EXAMPLES=2000 makes a long run, from a random seed. MODEL_SEED=7 or MODEL_SEED=7,40 plays those stories first.
"""

import os
import random
from functools import partial
from itertools import chain, count, islice

import pytest

from obh_django import signals
from tests.helpers import commits, receiving
from tests.model import banks, frame, hosted
from tests.orders.models import Heard

pytestmark = pytest.mark.slow
#: Each model, and how many stories it plays in an ordinary run.
MODELS = {"hosted": (hosted.Shop, 6), "banks": (banks.Shop, 6)}


def seeds(usual):
    named = [int(seed) for seed in os.environ.get("MODEL_SEED", "").split(",") if seed]
    how_many = int(os.environ.get("MODEL_EXAMPLES", len(named) or usual))
    first = random.randrange(10**9) if "MODEL_EXAMPLES" in os.environ and not named else 0
    return islice(chain(named, count(first)), how_many)


def hear_of_a_refund(attempt, refund, **kwargs):
    Heard.objects.create(signal="refund", order_id=attempt.order_id, number=refund.pk, superseded=False)


@commits
@pytest.mark.parametrize("name", MODELS)
def test_every_rial_pays_once_or_is_under_review_or_refunded(name, clock, settings, monkeypatch):
    monkeypatch.setattr("obh_django.services.calls.time.sleep", lambda seconds: None)
    if name == "hosted":  # Only its faults include an answer that never comes.
        settings.OBH_TIMEOUT = 0.25
    (model, usual), troubles = MODELS[name], []

    def troubled(**kwargs):
        if troubles:
            raise troubles.pop()

    with (
        receiving(signals.payment_completed, troubled),
        receiving(signals.payment_abandoned, troubled),
        receiving(signals.payment_refunded, hear_of_a_refund),
    ):
        for seed in seeds(usual):
            play = partial(frame.play, model, seed, clock=clock, troubles=troubles)
            steps = frame.story(model, seed)
            if error := play(steps):
                print(f"MODEL_SEED={seed} fails: {error!r}")
                if "MODEL_MUTANT" not in os.environ:
                    print("These steps are enough:", *frame.shortened(steps, play), sep="\n")
                raise error
