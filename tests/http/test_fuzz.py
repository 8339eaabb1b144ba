from benchmarks.fuzz import fuzz


def test_generated_requests_find_no_fault(tmp_path):
    fuzzer = fuzz(tmp_path, count=250, seed=0)
    assert fuzzer.faults == {}
    successes = sum(count for status, count in fuzzer.statuses.items() if status < 300)
    assert successes > fuzzer.statuses.total() / 5
