"""Zarr over HTTP and S3, from servers on loopback."""

import json
import shutil
import socket
import ssl
import subprocess
import time

import pytest
import zarr
from conftest import can_unshare, daemon, needs, noise
from web_server import serving

DATA = noise((40, 128, 128))


@pytest.fixture
def server(tmp_path):
    with serving(tmp_path) as http:
        yield http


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


def test_a_content_encoding_is_undone_or_refused_by_name(cache, server):
    write(server.root, compressors=None)
    for encoding in ("gzip", "aws-chunked"):
        server.encoding = encoding
        cache.check(DATA, f"{server.url}?{encoding}")
    server.encoding = "br"
    assert "Content-Encoding, br" in cache.refusal(server.url)


def test_retry_after_is_obeyed_or_reported(cache, server):
    write(server.root)
    times = []
    server.judge = lambda request: (
        times.append(time.monotonic()) if request.path.endswith("c/0/0/0") else None
    )
    server.faults["/v/c/0/0/0"] = [(429, {"Retry-After": "1"})] * 3
    cache.check(DATA, server.url)
    assert times[3] - times[0] >= 3
    server.faults["/v/zarr.json"] = [(503, {"Retry-After": "3600"})] * 2
    assert "3600 s" in cache.refusal(server.url)
    assert len(server.faults["/v/zarr.json"]) == 1


@pytest.mark.parametrize("status", [200, 400, 416])
def test_shards_are_read_from_a_server_without_suffix_ranges(cache, server, status):
    array = write(server.root, shards=(40, 128, 64))
    array[:, :, 64:] = 0
    server.suffix_status = status
    cache.check(array[:], server.url)


def test_attributes_that_are_forbidden_are_not_taken_for_absent(cache, server):
    write(server.root, zarr_format=2)
    server.faults["/v/.zattrs"] = [403]
    assert "403" in cache.refusal(server.url)


def test_metadata_that_is_made_for_each_answer_is_no_change(cache, server):
    write(server.root)
    server.judge = lambda request: time.sleep(1) if request.path.endswith("c/0/0/0") else None
    server.made_anew = "zarr.json"
    cache.check(DATA, server.url)


def test_a_store_that_cannot_be_listed_hides_metadata_but_no_chunk_is_guessed(cache, server):
    write(server.root, zarr_format=2)
    server.absent = 403
    cache.check(DATA, server.url)
    server.faults["/v/.zattrs"] = [401]
    assert "401" in cache.refusal(server.url)
    assert "403" in cache.refusal(server.url + "-misspelt")
    (server.root / "v/1.1.1").unlink()
    assert "403" in cache.refusal(server.url)


@pytest.mark.parametrize("separator", [".", "/"])
def test_a_served_array_that_names_no_separator_is_tried_with_both(cache, server, separator):
    array = write(server.root, zarr_format=2, chunk_key_encoding={"name": "v2", "separator": separator})
    array[:20] = 0
    expected, path = array[:], server.root / "v/.zarray"
    path.write_text(path.read_text().replace("dimension_separator", "unknown"))
    cache.check(expected[:4], server.url, "--region", "0:4,:,:")
    cache.check(expected, server.url)


@pytest.mark.parametrize("listed", [False, True])
def test_a_url_with_several_images_asks_which(cache, server, listed):
    root = zarr.create_group(server.root / "v", zarr_format=2, attributes={"bioformats2raw.layout": 3})
    for index in range(2):
        image = root.create_group(str(index), attributes={"multiscales": [{"datasets": [{"path": "0"}]}]})
        image.create_array("0", data=DATA + index)
        if index == 0:
            cache.check(DATA, server.url)
    if listed:
        root.create_group("OME", attributes={"series": ["0", "1"]})
    assert "2 arrays" in cache.refusal(server.url)
    cache.check(DATA + 1, server.url, "--array", "1")


@needs("openssl")
def test_https_trusts_what_the_caller_trusts(cache, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-subj",
        "/CN=test",
        "-keyout",
        key,
    ]
    subprocess.run([*command, "-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    write(tmp_path, shards=(40, 128, 64))
    with serving(tmp_path, tls) as server:
        cache.called_from(SSL_CERT_FILE=str(certificate)).check(DATA, server.url)
        assert "certificate" in cache.refusal(server.url)


def test_each_caller_has_its_own_endpoint_and_credentials(tmp_path):
    for name, data in (("a", DATA), ("b", DATA + 1)):
        zarr.create_array(tmp_path / name / "bucket/v", data=data, chunks=(20, 64, 64))
    keys = {"AWS_ACCESS_KEY_ID": "starter", "AWS_SECRET_ACCESS_KEY": "secret", "AWS_SESSION_TOKEN": "secret"}
    with (
        serving(tmp_path / "a") as a,
        serving(tmp_path / "b") as b,
        daemon(tmp_path, AWS_ENDPOINT_URL=a.origin, **keys) as cache,
    ):
        a.judge = lambda request: None if "starter" in request.headers.get("Authorization", "") else 403
        first = cache.called_from(AWS_ENDPOINT_URL=a.origin)
        first.called_from(**keys).check(DATA, "s3://bucket/v")
        assert "403" in first.refusal("s3://bucket/v")
        first.called_from(AWS_ENDPOINT_URL_S3=b.origin).check(DATA + 1, "s3://bucket/v")
        assert "secret" not in cache.log() + json.dumps(cache.stats())


@pytest.mark.parametrize(
    "refusal",
    [
        (301, {"x-amz-bucket-region": "eu-west-2"}),
        (400, {"X-Page": "<Error><Region>eu-west-2</Region></Error>"}),
    ],
)
def test_a_bucket_in_another_region_is_asked_again(cache, server, refusal):
    write(server.root / "bucket")
    server.judge = lambda request: None if "/eu-west-2/s3/" in request.headers["Authorization"] else refusal
    keys = {"AWS_ACCESS_KEY_ID": "me", "AWS_SECRET_ACCESS_KEY": "secret"}
    cache.called_from(AWS_ENDPOINT_URL=server.origin, **keys).check(DATA, "s3://bucket/v")


@can_unshare("-n")
def test_another_networks_loopback_is_not_taken_for_the_daemons(cache, server):
    write(server.root)
    assert "another network" in cache.called_from("unshare", "-n").refusal(server.url)
    assert server.asked == []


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
            with daemon(tmp_path) as plain:
                cache = plain.called_from(**variables, AWS_SECRET_ACCESS_KEY="secret/key")
                cache.check(array[:], "s3://bucket/my scan")
                array[3, 4, 5] = 999
                put("bucket/my%20scan/c/0/0/0", "-T", tmp_path / "v/c/0/0/0")
                cache.check(array[:], "s3://bucket/my scan")
                assert "403" in cache.called_from(AWS_SECRET_ACCESS_KEY="wrong").refusal(
                    "s3://bucket/my scan"
                )
        finally:
            weed.kill()
