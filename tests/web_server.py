"""A web server on loopback, with the quirks of real ones as switches."""

import contextlib
import email.utils
import gzip
import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def outcome(self):
        """A fault is a status, a status with headers, or "cut"."""
        name = self.path.split("?")[0]
        file = self.server.root / name[1:]
        usual = self.server.judge(self) or (200 if file.is_file() else self.server.absent)
        fault = (self.server.faults.get(name) or [usual]).pop(0)
        status, headers = fault if isinstance(fault, tuple) else (fault, {})
        if status not in (200, "cut"):
            return status, {"Location": "/elsewhere", **headers}, headers.get("X-Page", "no").encode()
        body = file.read_bytes()
        if self.server.dates_only:
            headers["Last-Modified"] = email.utils.formatdate(file.stat().st_mtime, usegmt=True)
        else:
            headers["ETag"] = hashlib.md5(body).hexdigest()
            headers["Last-Modified"] = "Thu, 01 Jan 2099 00:00:00 GMT"  # As a wrong clock leaves it.
        if file.name == self.server.made_anew:
            headers["Last-Modified"] = email.utils.formatdate(usegmt=True)
        if self.server.encoding:
            headers["Content-Encoding"] = self.server.encoding
        return status, headers, gzip.compress(body, mtime=0) if self.server.encoding == "gzip" else body

    def do_GET(self):
        self.server.asked.append((self.command, self.path))
        status, headers, body = self.outcome()
        if status == 200 and self.server.ranges and "Range" in self.headers:
            first, last = self.headers["Range"].removeprefix("bytes=").split("-")
            start, end = (int(first), int(last) + 1) if first else (len(body) - int(last), len(body))
            status = 206 if first else self.server.suffix_status
            if status == 206:
                headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(body)}"
                body = body[start:end]
        with self.server.gate:
            self.send_response(200 if status == "cut" else status)
        for header in {**headers, "Content-Length": len(body)}.items():
            self.send_header(*header)
        self.close_connection = status == "cut"
        with contextlib.suppress(ConnectionError):
            self.end_headers()
            self.server.sent += len(body)
            self.wfile.write(body[:-5] if status == "cut" else body)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(root, tls=None):
    ThreadingHTTPServer.request_queue_size = 128
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        if tls:
            http.socket = tls.wrap_socket(http.socket, server_side=True)
        http.root, http.asked, http.faults, http.sent = root, [], {}, 0
        http.ranges, http.suffix_status, http.absent = True, 206, 404
        http.encoding, http.dates_only, http.made_anew = "", False, ""
        http.gate, http.judge = contextlib.nullcontext(), lambda request: None
        http.origin = f"{'https' if tls else 'http'}://127.0.0.1:{http.server_port}"
        http.url = f"{http.origin}/v"
        threading.Thread(target=http.serve_forever, args=(0.01,)).start()
        try:
            yield http
        finally:
            http.shutdown()
