import base64
import io
import threading
import traceback
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import mne
import pytest

from mne_hpc.datasets import deap

LOGIN = dict(username="reader", password="s3crét")
TOKEN = base64.b64encode("reader:s3crét".encode()).decode()


class Site(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        fault, body = self.server.fault, self.server.files[self.path[1:]]
        if self.headers["Authorization"] != f"Basic {TOKEN}":
            return self.send_error(401)
        if fault == "outage":
            return self.send_error(503)
        if fault == "page":
            body = b"<html>Sign in</html>"
        if fault == "noise":
            body = body[:80] + b"?!" + body[82:]
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:50] if fault == "broken" else body)

    def log_message(self, *args):
        pass


@pytest.fixture
def site(tmp_path, monkeypatch):
    for name in ("DEAP_USERNAME", "DEAP_PASSWORD", "MNE_DATASETS_DEAP_PATH"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("MNE_DATA", str(tmp_path / "mne"))
    source = deap.simulate_files(tmp_path / "source", n_videos=2, sfreq=16)
    with ThreadingHTTPServer(("127.0.0.1", 0), Site) as server:
        server.files, server.requests, server.fault = {}, [], None
        for name, member in [
            ("data_original.zip", "s01.bdf"),
            ("metadata_csv.zip", "participant_ratings.csv"),
        ]:
            with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
                archive.write(source / member, member)
            server.files[name] = content.getvalue()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_download_once(site, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("DEAP_USERNAME", LOGIN["username"])
    monkeypatch.setenv("DEAP_PASSWORD", LOGIN["password"])
    with mne.use_log_level("info"):
        folder = deap.data_path(url=site.url)
    shown = "".join(capsys.readouterr())
    assert "100%" in shown
    assert LOGIN["password"] not in shown
    assert folder == tmp_path / "mne" / "MNE-deap-data"
    assert {file.name for file in folder.iterdir()} == set(site.files)
    assert len(deap.load_epochs(1)) == 2
    assert deap.data_path(url=site.url) == folder
    assert len(site.requests) == 2


def test_an_archive_of_the_users_is_not_replaced(site, tmp_path):
    archive = tmp_path / "mine" / "data_original.zip"
    archive.parent.mkdir()
    archive.write_text("the first half")
    with pytest.raises(FileExistsError, match="Move it away"):
        deap.data_path(archive.parent, url=site.url, **LOGIN)
    assert archive.read_text() == "the first half"


@pytest.mark.parametrize(
    ("fault", "login", "error", "words"),
    [
        (None, {}, PermissionError, "no credentials"),
        (None, LOGIN | {"username": "other"}, PermissionError, "refused the username"),
        ("outage", LOGIN, ConnectionError, "HTTP 503.*try again later"),
        ("broken", LOGIN, ConnectionError, "broke off"),
        ("page", LOGIN, ConnectionError, "error page"),
        ("noise", LOGIN, ConnectionError, "damaged file"),
    ],
)
def test_failures_keep_nothing_and_show_no_password(
    site, tmp_path, fault, login, error, words
):
    site.fault = fault
    with pytest.raises(error, match=words) as caught:
        deap.data_path(tmp_path / "deap", url=site.url, **login)
    shown = "".join(traceback.format_exception(caught.value))
    assert LOGIN["password"] not in shown
    assert TOKEN not in shown
    assert not list(tmp_path.glob("deap/*"))
