"""The metrics under a real Prometheus, and the status page in a real browser."""

import html
import json
import os
import re
import subprocess
import termios
import urllib.parse
import urllib.request
from pathlib import Path

import nrrd
import pytest
from conftest import daemon, eventually, needs, noise

ALERTS = Path(__file__).parents[2] / "packaging/prometheus/alerts.yml"
NAME = 'é "a\\b"} 1\n<img src=x onerror=document.title=7>\x1b[31m'


def fetch(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=20) as response:
        return response.read().decode()


def url_of(cache):
    return re.search(r"status page is at (\S+),", cache.log())[1]


@pytest.fixture(params=["withheld", "shown"])
def busy(request, tmp_path):
    """A daemon with half of a volume in its slots, whose name is out to do harm and is not UTF-8."""
    shown = request.param == "shown"
    path = os.fsdecode(os.fsencode(tmp_path / NAME) + b"\xff.nrrd")
    nrrd.write(path, noise((64, 96, 128)), {"encoding": "raw"}, index_order="C")
    with daemon(tmp_path, "--http", "0", *["--http-paths"] * shown) as cache:
        cache.output("preload", path, "--region", "0:32,:,:")
        cache.refusal(tmp_path / "absent")
        cache.path, cache.shown = path, shown
        yield cache


@needs("promtool")
def test_the_alerts_fire_on_trouble_and_only_then():
    subprocess.run(["promtool", "test", "rules", Path(__file__).with_name("alerts_test.yml")], check=True)


@needs("prometheus", "promtool")
def test_prometheus_scrapes_the_metrics(busy, tmp_path):
    # A command that keeps the volume open, since it cannot write its output.
    os.mkfifo(tmp_path / "pipe")
    pipe = os.open(tmp_path / "pipe", os.O_RDWR | os.O_NONBLOCK)
    os.write(pipe, bytes(1 << 20))
    command = ["brickcache", "info", busy.path, "--socket", tmp_path / "socket"]
    target = urllib.parse.urlsplit(url_of(busy)).netloc
    job = {"job_name": "brickcache", "scrape_interval": "1s", "static_configs": [{"targets": [target]}]}
    (tmp_path / "p.yml").write_text(json.dumps({"rule_files": [str(ALERTS)], "scrape_configs": [job]}))
    server = [
        "prometheus",
        "--config.file=p.yml",
        "--storage.tsdb.path=data",
        "--web.listen-address=127.0.0.1:0",
    ]
    log = tmp_path / "prometheus.log"
    with (
        subprocess.Popen(
            ["stdbuf", "-o0", *command], stdout=os.open(tmp_path / "pipe", os.O_WRONLY)
        ) as holder,
        subprocess.Popen(server, cwd=tmp_path, stderr=log.open("w")) as prometheus,
    ):
        try:
            address = eventually(lambda: re.search(r'"Listening on" address=(\S+)', log.read_text()))[1]
            eventually(lambda: "ready to receive" in log.read_text())

            def query(text):
                answer = fetch(f"http://{address}/api/v1/query?query={urllib.parse.quote(text)}")
                return json.loads(answer)["data"]["result"]

            def value(text):
                return float(query(text)[0]["value"][1])

            (volume,) = eventually(lambda: query("brickcache_volume_handles"))
            assert volume["metric"].get("path") == (f"{tmp_path}/{NAME}\ufffd.nrrd" if busy.shown else None)
            assert value('brickcache_misses_total{tier="gpu"}') == 12
            assert value("brickcache_grant_duration_seconds_count") == 12
            assert value('brickcache_errors_total{kind="not_found"}') == 1
            assert 0 < value("histogram_quantile(0.5, brickcache_read_duration_seconds_bucket)") <= 30
            for name in set(re.findall(r"brickcache_\w+(?:\{[^}]*\})?", ALERTS.read_text())):
                assert query(name), f"an alert uses {name}, which the daemon does not have"
            metrics = fetch(url_of(busy) + "metrics")
        finally:
            prometheus.kill()
            holder.kill()
    subprocess.run(["promtool", "check", "metrics"], input=metrics.encode(), check=True)


@needs("chromium")
def test_the_status_page_shows_the_daemon_and_keeps_names_as_text(busy, tmp_path):
    browser = [
        "chromium",
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        f"--user-data-dir={tmp_path}/profile",
    ]
    browser += ["--no-proxy-server", "--disable-background-networking", "--enable-logging=stderr"]
    browser += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--virtual-time-budget=2500"]
    done = subprocess.run([*browser, "--dump-dom", url_of(busy)], capture_output=True, text=True, check=True)
    assert ":CONSOLE" not in done.stderr
    page = done.stdout[: done.stdout.index("<script>")]
    assert "<img" not in page and "<title>brickcache</title>" in page
    (title,) = re.findall(r"<h3[^>]*>([^<]*)</h3>", page)
    assert html.unescape(title).strip() == (f"{tmp_path}/{NAME}\ufffd.nrrd" if busy.shown else "Volume 1")
    for text in ("Level 0: 12 of 24 in slots", "64 × 96 × 128 uint16", "1 not found", "None is connected"):
        assert text in page
    assert page.count("<canvas") == 6 + 2


def test_only_the_socket_tells_names_unless_asked(busy, tmp_path):
    assert (str(tmp_path) in fetch(url_of(busy) + "stats")) == busy.shown
    (volume,) = busy.stats()["volume_list"]
    assert volume["path"].startswith(str(tmp_path))
    assert volume["levels"][0]["gpu"] == {"bricks": 12, "front": ["5555"] * 3, "top": ["9999", "0000"]}
    table = busy.output("stats")
    assert "\\x0a<img" in table and "\x1b" not in table and "slots #." in table


def test_a_name_stays_on_its_line_of_the_log(cache, tmp_path):
    path = tmp_path / NAME
    path.mkdir()
    metadata = {"zarr_format": 2, "shape": [2] * 3, "chunks": [2] * 3, "dtype": "|u1", "order": "C"}
    (path / ".zarray").write_text(json.dumps({**metadata, "fill_value": 0, "compressor": {"id": "zlib"}}))
    (path / "0.0.0").write_text("damaged")
    for _ in range(3):
        cache.refusal(path)
    (line,) = [line for line in cache.log().splitlines() if "onerror" in line]
    assert re.match(r"\d{4}-.* warning: bricks of .*\\n<img.*\\x1b.* fail", line)


def test_watching_in_a_terminal_shows_rates_and_fits_the_window(cache, tmp_path):
    path = tmp_path / "a\x9b\u202eb.raw"
    path.write_bytes(bytes(range(8)))
    cache.read(path, "--shape", "2,2,2", "--dtype", "uint8")
    assert "a\\xc2\\x9b\\xe2\\x80\\xaeb.raw" in cache.output("stats")
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (12, 200))
    command = ["brickcache", "stats", "--watch", "--socket", cache.folder / "socket"]
    with subprocess.Popen(command, stdout=terminal) as watch:
        shown = b""
        while shown.count(b"\x1b[2J") < 3:
            shown += os.read(screen, 4096)
        watch.terminate()
    frame = shown.split(b"\x1b[2J")[2].decode()
    assert frame.count("\n") == 11 and "a second    0 bricks" in frame and "bottleneck" in frame
