"""The limit by which a job that only looked small is stopped."""

import time

import pytest

from app.processes.child import Allowance, ChannelClosed, ConnectedChild, Watchdog
from app.processes.pool import HelperTask


@pytest.mark.slow
def test_busy_seconds_count_computing_but_not_waiting():
    child, allowance = ConnectedChild("helper"), Allowance(200, 10**9, busy_seconds=0.3)

    def run(function, *arguments):
        child.channel.send(HelperTask(function, arguments))
        return child.channel.receive()

    try:
        run(abs, 1)  # Starting up is computing too.
        with Watchdog(child, allowance) as waiting:
            run(time.sleep, 0.6)
        with pytest.raises(ChannelClosed), Watchdog(child, allowance) as computing:
            run(sum, range(10**12))
    finally:
        child.close()
    assert (waiting.exceeded, computing.exceeded) == (None, "time")
