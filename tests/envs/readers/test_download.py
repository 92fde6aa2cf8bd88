import hashlib
import shlex
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from ns_agents.bench.cli import main
from ns_envs.readers.physionet import download as published


@pytest.fixture(autouse=True)
def server(monkeypatch):
    """A loopback server that stands in for PhysioNet in every test here."""
    files = {name: f"content of {name}".encode() for name in published.SHA256}
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(name := self.path.lstrip("/"))
            self.send_response(200 if name in files else 404)
            self.end_headers()
            self.wfile.write(files.get(name, b""))

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(published, "BASE_URL", f"http://127.0.0.1:{http.server_port}/")
        checksums = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
        monkeypatch.setattr(published, "SHA256", checksums)
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield SimpleNamespace(files=files, asked=asked)
        http.shutdown()


def download(folder):
    return main(["download", "oxygen", "--to", str(folder)])


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_fetches_every_file_and_prints_a_command_that_can_be_pasted(server, tmp_path, capsys):
    folder = tmp_path / "my [red]data; x"
    assert download(folder) == 0
    assert contents(folder) == server.files
    assert shlex.split(capsys.readouterr().out.splitlines()[-1])[-2:] == ["--data", str(folder)]


def test_default_folder_is_the_users_cache(server, tmp_path, monkeypatch):
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / name)
    assert main(["download", "oxygen"]) == 0
    assert contents(tmp_path / "nurspecialist/physionet2012") == server.files


def test_a_second_run_fetches_only_what_is_damaged(server, tmp_path):
    download(tmp_path)
    (tmp_path / "set-b.zip").write_bytes(b"cut sho")
    server.asked.clear()
    assert download(tmp_path) == 0
    assert server.asked == ["set-b.zip"]
    assert contents(tmp_path) == server.files


def test_a_wrong_checksum_keeps_nothing_and_spares_the_users_copy(server, tmp_path, capsys):
    server.files["set-a.zip"] = b"<html>Please log in</html>"
    (tmp_path / "set-a.zip").write_bytes(b"mine")
    assert download(tmp_path) == 2
    assert "set-a.zip does not have the expected SHA-256" in capsys.readouterr().err
    kept = {name: content for name, content in server.files.items() if name.startswith("Outcomes")}
    assert contents(tmp_path) == kept | {"set-a.zip": b"mine"}


def test_a_failed_request_names_the_file(server, tmp_path, capsys):
    del server.files["set-c.tar.gz"]
    assert download(tmp_path) == 2
    assert "set-c.tar.gz (404" in capsys.readouterr().err
    assert contents(tmp_path) == server.files
