"""The Python client of a linserve server. The types of its replies are in `linserve.replies`."""

from linserve.client import Client
from linserve.replies import ClientError, DataWarning

__all__ = ["Client", "ClientError", "DataWarning"]
