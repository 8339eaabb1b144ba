"""Generated requests find no fault, and none costs far more than its size."""

import pytest

from benchmarks.cost.fuzzer import fuzz as fuzz_costs
from benchmarks.fuzz import fuzz


def test_generated_requests_find_no_fault(tmp_path):
    fuzzer = fuzz(tmp_path, count=250, seed=0)
    assert fuzzer.faults == {}
    successes = sum(count for status, count in fuzzer.statuses.items() if status < 300)
    assert successes > fuzzer.statuses.total() / 5


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_no_generated_request_costs_far_more_than_its_size(tmp_path):
    fuzzer = fuzz_costs(tmp_path, cases=range(42), seed=0, size=1_000_000)
    assert fuzzer.findings == []
    successes = sum(count for status, count in fuzzer.statuses.items() if status < 300)
    assert successes > fuzzer.statuses.total() / 5
