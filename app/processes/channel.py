"""Messages between a process and its child: pickles, over a pair of sockets."""

import pickle
import socket
from contextlib import suppress
from typing import Any


class ChannelClosed(Exception):
    """The process at the other end has ended."""


class Channel:
    """One end of the pair. One thread may send while another receives.

    Large bytes go straight to the socket. A `multiprocessing.Pipe` would copy them first, and hold
    the GIL meanwhile.
    """

    def __init__(self, end: socket.socket) -> None:
        self._socket = end
        self._reader = end.makefile("rb")

    def send(self, message: object) -> int:
        """Returns how many bytes the message took."""
        writer = _CountingWriter(self._socket)
        try:
            pickle.dump(message, writer, pickle.HIGHEST_PROTOCOL)
        except OSError as error:
            raise ChannelClosed from error
        return writer.count

    def receive(self) -> Any:
        try:
            return pickle.load(self._reader)
        except (EOFError, OSError, pickle.UnpicklingError) as error:
            raise ChannelClosed from error

    def close(self) -> None:
        """Closes this end. A thread that is still using it gets ChannelClosed."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        # The descriptor itself is closed with the reader, once no thread refers to this object.
        self._socket.close()


class _CountingWriter:
    def __init__(self, end: socket.socket) -> None:
        self._socket = end
        self.count = 0

    def write(self, data: bytes | pickle.PickleBuffer) -> None:
        view = pickle.PickleBuffer(data).raw()
        self._socket.sendall(view)
        self.count += len(view)
