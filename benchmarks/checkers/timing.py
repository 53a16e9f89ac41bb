"""CPU time."""

import time
from statistics import median


def seconds(check):
    """The median of warm runs. A check that takes over five seconds is run once: a compilation takes less."""
    times = []
    while len(times) < 21 and (sum(times) < 1 or (len(times) < 4 and times[-1] < 5)):
        started = time.process_time()
        check()
        times.append(time.process_time() - started)
    return median(times[1:] or times)
