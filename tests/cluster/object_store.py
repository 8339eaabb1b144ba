"""A real S3-compatible server, SeaweedFS, on loopback and with made-up credentials."""

import json
import shutil
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import s3fs

from tests.support.needs import need
from tests.support.processes import Process, free_port

KEY, SECRET = "test-key", "test-secret"
BUCKET = "datasets"


@contextmanager
def object_store(folder):
    """Yields `env`, the variables that lead to the store, and `files`, a file system on it."""
    weed = need(shutil.which("weed"), "SeaweedFS (the `weed` command) is not installed.")
    credentials = [{"accessKey": KEY, "secretKey": SECRET}]
    identity = {"name": "test", "credentials": credentials, "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {
        f"{part}.{kind}": free_port()
        for part in ("master", "volume", "filer", "s3")
        for kind in ("port", "port.grpc")
    }
    command = [
        *(weed, "server", "-s3", "-s3.config=s3.json", "-dir=.", "-ip=127.0.0.1"),
        *("-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3.port.iceberg=0"),
        *("-master.peers=none", "-master.volumeSizeLimitMB=64", "-volume.minFreeSpace=0"),
        *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    env = {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": "127.0.0.1",
    }
    with ExitStack() as stack:
        stack.callback(_remove_sockets, ports.values())
        server = stack.enter_context(Process(command, folder / "weed.log", cwd=folder))
        server.wait_until(lambda: "Start Seaweed S3 API Server" in server.output)
        files = s3fs.S3FileSystem(
            key=KEY,
            secret=SECRET,
            endpoint_url=endpoint,
            client_kwargs={"region_name": "us-east-1"},
            use_listings_cache=False,
        )
        files.mkdir(BUCKET)
        yield SimpleNamespace(env=env, files=files)


def _remove_sockets(ports):
    """SeaweedFS makes one in /tmp for each gRPC port, and has no flag to put them elsewhere."""
    for port in ports:
        for socket in Path("/tmp").glob(f"seaweedfs-*-grpc-{port}.sock"):
            socket.unlink()
