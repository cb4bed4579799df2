"""The short version of tests/benchmarks/faults.py: each kind of fault, once."""

import time
from contextlib import ExitStack

from tests.benchmarks.faults import GAP_CAUSING_FAULTS, GAPLESS_FAULTS, FaultAudit, FaultInjector


def test_every_airing_outside_a_gap_is_stored_once_and_delivered(tmp_path):
    with ExitStack() as stack:
        injector = FaultInjector(stack, tmp_path, seed=1)
        for kind in injector.random.sample([*GAPLESS_FAULTS, *GAP_CAUSING_FAULTS], k=10):
            time.sleep(injector.random.uniform(0.5, 3))
            injector.inject_fault(kind, seconds=2)
        injector.daemon.wait_until(
            lambda: len(injector.daemon.get_events("end", source="one", extent="full")) > 1
        )
        injector.recover_and_stop()
        audit = FaultAudit(injector)
    assert audit.problems == [], injector.faults
    assert audit.counts["airings outside gaps"] and audit.counts["files"]
