"""Zarr over HTTP and S3, from servers on loopback."""

import contextlib
import hashlib
import json
import shutil
import socket
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import zarr
from conftest import daemon, noise

DATA = noise((40, 128, 128))


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        name = self.path.split("?")[0]
        self.server.asked.append((self.command, self.path))
        file = self.server.root / name[1:]
        status = (self.server.faults.get(name) or [200 if file.is_file() else 404]).pop(0)
        body = file.read_bytes() if status in (200, "cut") else b"no"
        headers = {"ETag": hashlib.md5(body).hexdigest(), "Location": "/elsewhere"}
        headers["Last-Modified"] = "Thu, 01 Jan 2099 00:00:00 GMT"  # As a wrong clock leaves it.
        if status == 200 and self.server.ranges and "Range" in self.headers:
            first, last = self.headers["Range"].removeprefix("bytes=").split("-")
            start, end = (int(first), int(last) + 1) if first else (len(body) - int(last), len(body))
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(body)}"
            status, body = 206, body[start:end]
        with self.server.gate:
            self.send_response(200 if status == "cut" else status)
        for header in {**headers, "Content-Length": len(body)}.items():
            self.send_header(*header)
        self.end_headers()
        self.close_connection = status == "cut"
        if self.command == "GET":
            self.server.sent += len(body)
            self.wfile.write(body[:-5] if status == "cut" else body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path):
    ThreadingHTTPServer.request_queue_size = 128
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        http.root, http.asked, http.faults, http.ranges, http.sent = tmp_path, [], {}, True, 0
        http.gate = contextlib.nullcontext()
        http.url = f"http://127.0.0.1:{http.server_port}/v"
        threading.Thread(target=http.serve_forever, args=(0.01,)).start()
        yield http
        http.shutdown()


def write(folder, **options):
    return zarr.create_array(folder / "v", data=DATA, chunks=(20, 64, 64), **options)


@pytest.mark.parametrize("options", [{"zarr_format": 2}, {}, {"shards": (40, 128, 64)}])
def test_a_url_is_read_cached_and_read_anew_when_it_changes(cache, server, options):
    array = write(server.root, **options)
    array[20:, :, 64:] = 0
    cache.check(array[:], server.url)
    server.sent = 0
    cache.check(array[:], server.url)
    assert server.sent < 10_000, "only metadata was fetched again"
    array[30, 100] = 5
    cache.check(array[:], server.url)


def test_one_brick_of_a_shard_is_fetched_by_ranges(cache, server):
    write(server.root, shards=(40, 128, 128), compressors=None)
    cache.check(DATA[:4, :4, :4], server.url, "--region", "0:4,0:4,0:4")
    assert server.sent < 0.3 * DATA.nbytes
    server.ranges = False
    assert "range requests" in cache.refusal(server.url + "/")


@pytest.mark.parametrize(
    ("fault", "word"), [(500, "500"), (403, "403"), (302, "redirect"), ("cut", "partial")]
)
def test_only_not_found_is_an_unwritten_chunk(cache, server, fault, word):
    write(server.root)
    server.faults["/v/c/1/1/1"] = [fault] * 50
    message = cache.refusal(server.url)
    assert word in message and "c/1/1/1" in message
    assert len(server.faults["/v/c/1/1/1"]) > 30, "retries are bounded"
    assert all(path.startswith("/v/") for _, path in server.asked)


def test_a_passing_fault_is_retried(cache, server):
    write(server.root)
    server.faults["/v/c/0/0/0"] = [503, "cut"]
    cache.check(DATA, server.url)


def test_many_requests_are_in_flight(cache, server):
    class Gate:
        inside = most = 0

        def __enter__(self):
            self.inside += 1
            self.most = max(self.most, self.inside)
            time.sleep(0.05)

        def __exit__(self, *_):
            self.inside -= 1

    zarr.create_array(server.root / "v", data=DATA, chunks=(20, 16, 32))
    server.gate = Gate()
    cache.check(DATA, server.url)
    assert server.gate.most >= 8


def test_credentials_reach_the_server_and_nothing_else(cache, server):
    write(server.root)
    server.faults["/v/c/0/0/0"] = [403] * 9
    url = server.url.replace("//", "//me:secret@") + "?token=secret"
    shown = cache.refusal(url) + cache.output("info", url) + json.dumps([cache.info(url), cache.stats()])
    assert "403" in shown and "secret" not in shown + cache.log()
    assert all(path.endswith("?token=secret") for _, path in server.asked)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.mark.skipif(not shutil.which("weed"), reason="it needs SeaweedFS's weed on the PATH")
def test_s3_with_signed_requests(tmp_path):
    keys = {"accessKey": "tester", "secretKey": "secret/key"}
    identity = {"name": "tester", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
    (tmp_path / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {
        name: free_port()
        for part in ("master", "volume", "filer", "s3")
        for name in (f"{part}.port", f"{part}.port.grpc")
    }
    command = [
        "weed",
        "server",
        f"-dir={tmp_path}",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.volumeSizeLimitMB=16",
        "-s3",
    ]
    command += ["-master.telemetry=false", "-s3.port.iceberg=0"]
    command += [f"-s3.config={tmp_path}/s3.json", *(f"-{name}={port}" for name, port in ports.items())]
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"

    def put(key, *options):
        signed = [
            "--aws-sigv4",
            "aws:amz:us-east-1:s3",
            "-u",
            "tester:secret/key",
            "-H",
            "x-amz-content-sha256: UNSIGNED-PAYLOAD",
        ]
        retries = ["--retry", "60", "--retry-delay", "1", "--retry-connrefused"]
        subprocess.run(
            ["curl", "-sf", "--noproxy", "*", *signed, *retries, "-X", "PUT", *options, f"{endpoint}/{key}"],
            check=True,
        )

    array = write(tmp_path, shards=(40, 128, 64))
    array[:, :, 64:] = 0
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as weed:
        try:
            put("bucket")
            for name in ("zarr.json", "c/0/0/0"):
                put(f"bucket/my%20scan/{name}", "-T", tmp_path / "v" / name)
            variables = {"AWS_ENDPOINT_URL": endpoint, "AWS_ACCESS_KEY_ID": "tester"}
            with daemon(tmp_path, **variables, AWS_SECRET_ACCESS_KEY="secret/key") as cache:
                cache.check(array[:], "s3://bucket/my scan")
                array[3, 4, 5] = 999
                put("bucket/my%20scan/c/0/0/0", "-T", tmp_path / "v/c/0/0/0")
                cache.check(array[:], "s3://bucket/my scan")
            with daemon(tmp_path, **variables, AWS_SECRET_ACCESS_KEY="wrong") as cache:
                assert "403" in cache.refusal("s3://bucket/my scan")
        finally:
            weed.kill()
