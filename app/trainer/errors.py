"""Faults that are not a job's own, so that another attempt may succeed."""


class ClusterUnavailable(Exception):
    """The cluster cannot do the work now. The text is for the user."""

    code = "cluster_unavailable"
