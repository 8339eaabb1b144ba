"""A proxy in front of a real server, which loses or changes the replies that a test chooses."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx


@contextmanager
def relay(server, change):
    """Yields its URL. `change(reply)` gives the reply to pass on, or None to hang up."""

    class Handler(BaseHTTPRequestHandler):
        def forward(self):
            content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            headers = {name: value for name, value in self.headers.items() if name != "Host"}
            reply = change(
                server.client.request(self.command, self.path, content=content, headers=headers)
            )
            if reply is not None:
                self.send_response(reply.status_code)
                for name, value in reply.headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(reply.content)

        do_GET = do_POST = do_PUT = do_DELETE = forward

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_port}"
        finally:
            proxy.shutdown()


def first_replies(*replacements):
    """A `change` that replaces the first replies, and passes on the rest."""
    waiting = list(replacements)
    return lambda reply: waiting.pop(0) if waiting else reply


def busy(status=503, **headers):
    return httpx.Response(status, json={"code": "busy", "detail": "Try later."}, headers=headers)
