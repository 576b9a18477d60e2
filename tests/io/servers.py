"""Small servers on the loopback interface."""

import contextlib
import functools
import http.server
import json
import logging
import os
import re
import shutil
import socket
import subprocess
import threading
import time
from pathlib import Path

import paramiko


class S3Middleware:
    """WSGI middleware that records the S3 mock's response sizes and rejects selected requests."""

    def __init__(self, application):
        self._application = application
        self.reset()

    def reset(self):
        self.response_sizes = []  # The body size of each GET of an object.
        self.should_reject = lambda request: False  # Takes a line like "GET /bucket/a?query bytes=0-9".

    def __call__(self, environ, start_response):
        method, query = environ["REQUEST_METHOD"], environ["QUERY_STRING"]
        if self.should_reject(f"{method} {environ['PATH_INFO']}?{query} {environ.get('HTTP_RANGE', '')}"):
            environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
            start_response("400 Bad Request", [("Content-Type", "application/xml")])
            return [b"<Error><Code>ExpiredToken</Code><Message>The token has expired.</Message></Error>"]
        body = b"".join(self._application(environ, start_response))
        if method == "GET" and not query:
            self.response_sizes.append(len(body))
        return [body]


@contextlib.contextmanager
def serve_s3():
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    middleware = S3Middleware(DomainDispatcherApplication(create_backend_app))
    server = make_server("127.0.0.1", 0, middleware, threaded=True)
    middleware.url = f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield middleware
    server.shutdown()


@contextlib.contextmanager
def serve_real_s3(directory):
    """Yields the URL of SeaweedFS with its data in `directory`, or that of the mock if `weed` is not on the PATH."""
    if not shutil.which("weed"):
        with serve_s3() as mock:
            yield mock.url
        return
    directory.mkdir()
    identity = {"name": "test", "credentials": [{"accessKey": "dummy", "secretKey": "dummy"}], "actions": ["Admin"]}
    (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{service}.port{suffix}" for service in ("s3", "filer", "master", "volume") for suffix in ("", ".grpc")]
    with contextlib.ExitStack() as stack:
        ports = {name: stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for name in names}
    flags = ["-dir=.", "-ip=127.0.0.1", "-master.telemetry=false", "-s3", "-s3.config=s3.json", "-s3.port.iceberg=0"]
    flags += ["-master.volumeSizeLimitMB=16", "-volume.max=32", *(f"-{name}={port}" for name, port in ports.items())]
    with subprocess.Popen(["weed", "server", *flags], cwd=directory) as process:
        try:
            _wait_for_port(ports["s3.port"], process)
            yield f"http://127.0.0.1:{ports['s3.port']}"
        finally:
            process.kill()


def _wait_for_port(port, process, timeout=120):
    deadline = time.monotonic() + timeout
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.1)
    raise TimeoutError(f"No server listens on port {port}; its exit code is {process.poll()}.")


class _HttpHandler(http.server.SimpleHTTPRequestHandler):
    def send_head(self):
        if self.server.status:
            return self.send_error(self.server.status)
        range_match = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if not (range_match and self.server.supports_ranges):
            return super().send_head()
        data = Path(self.translate_path(self.path)).read_bytes()[int(range_match[1]) : int(range_match[2]) + 1]
        self.send_response(206)
        self.end_headers()
        self.wfile.write(data)
        return None

    def send_header(self, keyword, value):
        if keyword != "Content-Length" or self.server.sends_content_length:
            super().send_header(keyword, value)

    def copyfile(self, source, target):
        with contextlib.suppress(ConnectionError):
            target.write(source.read(self.server.max_response_bytes))

    def log_message(self, *arguments):
        pass


class HttpServer(http.server.ThreadingHTTPServer):
    """A file server that behaves like `python -m http.server` by default."""

    supports_ranges, sends_content_length, status, max_response_bytes = False, True, None, None

    def __init__(self, directory):
        super().__init__(("127.0.0.1", 0), functools.partial(_HttpHandler, directory=directory))
        self.url = f"http://127.0.0.1:{self.server_port}"


class _PasswordAuthServer(paramiko.ServerInterface):
    def check_auth_password(self, username, password):
        return paramiko.AUTH_SUCCESSFUL if password == "secret" else paramiko.AUTH_FAILED

    def check_channel_request(self, kind, channel):
        return paramiko.OPEN_SUCCEEDED


def _make_sftp_method(action):
    """Wraps `action` as an SFTP server method, which returns errors as status codes."""

    def method(self, *arguments):
        try:
            result = action(*arguments)
        except OSError as error:
            return paramiko.SFTPServer.convert_errno(error.errno)
        return paramiko.SFTP_OK if result is None else result

    return method


def _to_sftp_attributes(status, name=None):
    return paramiko.SFTPAttributes.from_stat(status, name)


def _open_handle(path, flags, _):
    handle = paramiko.SFTPHandle(flags)
    handle.readfile = handle.writefile = os.fdopen(os.open(path, flags), "wb" if flags & os.O_WRONLY else "rb")
    handle.stat = lambda: _to_sftp_attributes(os.stat(path))
    return handle


class _LocalSftpServer(paramiko.SFTPServerInterface):
    open = _make_sftp_method(_open_handle)
    stat = _make_sftp_method(lambda path: _to_sftp_attributes(os.stat(path)))
    list_folder = _make_sftp_method(
        lambda path: [_to_sftp_attributes(os.lstat(f"{path}/{name}"), name) for name in os.listdir(path)]
    )
    mkdir = _make_sftp_method(lambda path, attributes: os.mkdir(path, attributes.st_mode))
    rmdir = _make_sftp_method(os.rmdir)
    remove = _make_sftp_method(os.remove)
    posix_rename = _make_sftp_method(os.replace)


@contextlib.contextmanager
def serve_sftp():
    """Runs an SFTP server on the loopback interface, and yields its port."""
    key, transports = paramiko.ECDSAKey.generate(), []

    def serve():
        with contextlib.suppress(OSError):
            while True:
                connection = listener.accept()[0]
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                transports.append(transport := paramiko.Transport(connection))
                transport.add_server_key(key)
                transport.set_subsystem_handler("sftp", paramiko.SFTPServer, _LocalSftpServer)
                transport.start_server(threading.Event(), _PasswordAuthServer())

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield listener.getsockname()[1]
    for transport in transports:
        transport.close()
