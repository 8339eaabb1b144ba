"""A real nginx on 127.0.0.1, configured as docs/how-to/deploy.md says."""

import re
import shutil
from contextlib import contextmanager

from tests.support.needs import need
from tests.support.processes import ROOT, Process, free_port
from tests.support.server import Api

PREFIX = "/ml/linserve"
_TEMPORARY = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


@contextmanager
def behind_nginx(server, folder, *, strips_prefix=True):
    """Yields a client of the proxy, whose `url` includes the prefix."""
    found = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")
    nginx = need(found, "nginx is not installed.")
    docs = (ROOT / "docs" / "how-to" / "deploy.md").read_text()
    (location,) = re.findall(r"```nginx\n(.*?)```", docs, re.DOTALL)
    upstream = f"{server.url}/" if strips_prefix else server.url
    location = location.replace("http://127.0.0.1:8000/", upstream)
    port = free_port()
    temporary = "".join(f"{kind}_temp_path {folder / kind};" for kind in _TEMPORARY)
    configuration = folder / "nginx.conf"
    configuration.write_text(
        f"daemon off; master_process off; pid {folder / 'nginx.pid'}; events {{}}"
        f"http {{ access_log off; {temporary} server {{ listen 127.0.0.1:{port}; {location} }} }}"
    )
    command = [nginx, "-p", folder, "-c", configuration, "-e", "stderr"]
    proxy = Api(f"http://127.0.0.1:{port}{PREFIX}")
    with Process(command, folder / "nginx.log") as process, proxy.client:
        process.wait_until(proxy.is_ready)
        yield proxy
