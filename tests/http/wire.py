"""HTTP over a bare socket, for requests that no client library would send."""

import json
import select
import socket
from contextlib import suppress
from http.client import HTTPResponse

PATIENCE_SECONDS = 60


def connect(server):
    return socket.create_connection(("127.0.0.1", server.port), timeout=PATIENCE_SECONDS)


def head(method, path, **headers):
    lines = [f"{method} {path} HTTP/1.1", "Host: localhost"]
    lines += [f"{name.replace('_', '-')}: {value}" for name, value in headers.items()]
    return "\r\n".join([*lines, "", ""]).encode()


def read_reply(connection):
    """The status and the JSON of the next reply."""
    with HTTPResponse(connection) as reply:
        reply.begin()
        return reply.status, json.loads(reply.read())


def has_reply(connection, seconds=0):
    return bool(select.select([connection], [], [], seconds)[0])


def send_until_cut_off(connection, piece, most_bytes):
    """The bytes that were sent before the server closed the connection, or `most_bytes`."""
    sent = 0
    with suppress(ConnectionError):
        while sent < most_bytes:
            connection.sendall(piece)
            sent += len(piece)
    return sent


def read_to_end(connection):
    received = bytearray()
    with suppress(ConnectionError):
        while piece := connection.recv(1 << 16):
            received += piece
    return bytes(received)
