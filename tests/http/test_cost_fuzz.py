import pytest

from benchmarks.cost.fuzzer import fuzz


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_no_generated_request_costs_far_more_than_its_size(tmp_path):
    fuzzer = fuzz(tmp_path, cases=range(42), seed=0, size=1_000_000)
    assert fuzzer.findings == []
    successes = sum(count for status, count in fuzzer.statuses.items() if status < 300)
    assert successes > fuzzer.statuses.total() / 5
