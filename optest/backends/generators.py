"""Random generators among a call's arguments. Each call gets its own copy, and so draws the same numbers."""

from __future__ import annotations

import copy
import random
import sys
from typing import Any

import numpy as np

_OF_PYTHON = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)


def is_generator(value: Any) -> bool:
    kinds = (*_OF_PYTHON, getattr(sys.modules.get("torch"), "Generator", ()))
    return isinstance(value, kinds) and not isinstance(value, random.SystemRandom)


def copied(generator: Any) -> Any:
    return copy.deepcopy(generator) if isinstance(generator, _OF_PYTHON) else generator.clone_state()
