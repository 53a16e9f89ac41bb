import random
from collections import Counter

import pytest

from optest.plugin.scheduler import Scheduler

TESTS = [
    f"test_a.py::Test{case}::test_{number}" for case, size in enumerate((1, 7, 1, 2, 30)) for number in range(size)
]


class Worker:
    """Like xdist's, it starts a test only when it knows the next one or has been told to shut down."""

    def __init__(self, tests):
        self.tests, self.queue, self.ran = tests, [], []
        self.shutting_down, self.ready, self.asked = False, False, None

    def send_runtest_some(self, indices):
        assert not self.shutting_down
        self.queue += indices

    def send_steal(self, indices):
        self.asked = indices

    def shutdown(self):
        self.shutting_down = True


def simulate(collections, seed, deaths):
    """Let workers act in a random order, as xdist's session would, and return those that there have been."""
    rng, scheduler = random.Random(seed), Scheduler(len(collections))
    alive = [Worker(tests) for tests in collections]
    everyone = list(alive)
    for _ in range(5000):
        worker = rng.choice(alive)
        if not worker.ready:
            worker.ready = True
            scheduler.add_node(worker)
            scheduler.add_node_collection(worker, worker.tests)
            scheduler.schedule()
        elif worker.queue and rng.random() < deaths:
            alive.remove(worker)
            scheduler.mark_test_pending(scheduler.remove_node(worker))
            alive.append(Worker(worker.tests))
            everyone.append(alive[-1])
        elif worker.asked is not None and (rng.random() < 0.5 or len(worker.queue) < 2):
            given, worker.asked = worker.asked if set(worker.asked) <= set(worker.queue[2:]) else [], None
            worker.queue = [index for index in worker.queue if index not in given]
            scheduler.remove_pending_tests_from_node(worker, given)
        elif len(worker.queue) > 1 or (worker.queue and worker.shutting_down):
            worker.ran.append(worker.tests[worker.queue[0]])
            scheduler.mark_test_complete(worker, worker.queue.pop(0))
        elif worker.shutting_down:
            worker.workeroutput = {}
            assert scheduler.remove_node(worker) is None
            alive.remove(worker)
        if not alive:
            assert scheduler.tests_finished
            return everyone
    pytest.fail("the workers wait for ever")


@pytest.mark.parametrize("deaths", [0, 0.3])
@pytest.mark.parametrize("collections", [[TESTS], [TESTS] * 3, [TESTS[:9], TESTS[8:]], [TESTS[:1]] * 2, [[], []]])
def test_every_test_runs_once(collections, deaths):
    for seed in range(100):
        ran = Counter(test for worker in simulate(collections, seed, deaths) for test in worker.ran)
        assert ran == Counter({test for tests in collections for test in tests})


def test_a_class_is_split_only_to_keep_a_worker_from_idling():
    many = [f"test_a.py::Test{case}::test_{number}" for case in range(20) for number in range(8)]
    first, second = ({test.split("::")[1] for test in worker.ran} for worker in simulate([many] * 2, 0, 0))
    assert len(first & second) <= 2
    assert all(len(worker.ran) > 8 for worker in simulate([TESTS[-30:]] * 2, 0, 0))
