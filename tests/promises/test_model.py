"""Customers, faults, staff, crashes and the clock, interleaved at random and checked against the stand-ins' books.

MODEL_EXAMPLES=100 plays that many stories at each gateway, from a random seed. MODEL_SEED=7 starts from that one.
"""

import os
import random
from functools import partial

import pytest

from tests.helpers import commits
from tests.promises.model import MODELS, frame

pytestmark = [commits, pytest.mark.slow]


def seeds(usual):
    how_many = int(os.environ.get("MODEL_EXAMPLES", 1 if "MODEL_SEED" in os.environ else usual))
    first = int(
        os.environ.get("MODEL_SEED", random.randrange(10**9) if "MODEL_EXAMPLES" in os.environ else 0)
    )
    return range(first, first + how_many)


@pytest.mark.parametrize("gateway", MODELS)
def test_every_rial_pays_once_or_is_with_staff_or_refunded_and_no_sale_is_lost_in_silence(gateway, clock):
    model = MODELS[gateway]
    for seed in seeds(usual=3 if gateway == "obh" else 1):
        play = partial(frame.play, model, gateway, seed, clock)
        if error := play(steps := frame.story(model, gateway, seed)):
            print(f"MODEL_SEED={seed} fails at {gateway}. These steps are enough:")
            print(*frame.shortened(steps, play), sep="\n")
            raise error
