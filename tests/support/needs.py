"""What a test needs of the machine."""

import os

import pytest


def need(available, reason):
    """Skips the test where something is not installed. CI installs it all, so there it fails."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return available
