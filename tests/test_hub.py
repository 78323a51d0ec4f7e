"""A Hub that refuses connections, never answers, or returns errors. Each is a local socket."""

import os
import shutil
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import huggingface_hub
import pytest

import sumtool
from tests import tiny
from tests.cli import run_cli

COMMIT = "0" * 40


def get_cli_options(port):
    variables = {"HF_ENDPOINT": f"http://127.0.0.1:{port}", "HF_HUB_ETAG_TIMEOUT": "1"}
    variables |= {"HF_HUB_CACHE": str(Path("hub").resolve()), "HF_HUB_OFFLINE": "0"}
    variables |= {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
    return {"env": os.environ | variables, "timeout": 120}


def add_to_cache(model):
    repository = Path("hub/models--someone--tiny")
    shutil.copytree(model, repository / "snapshots" / COMMIT)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(COMMIT)


@pytest.fixture(params=["refusing", "silent"])
def unreachable_hub(request):
    with socket.socket() as hub:
        hub.bind(("127.0.0.1", 0))
        if request.param == "silent":
            hub.listen()
        yield get_cli_options(hub.getsockname()[1])


@pytest.fixture
def failing_hub(status):
    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(status)
            self.send_header("Retry-After", "0")
            self.end_headers()

        do_GET = do_HEAD

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield get_cli_options(server.server_port)
        server.shutdown()


def test_uncached_model_or_corpus_names_the_download_command(unreachable_hub):
    result = run_cli("pretrain", tiny.NEWS, **unreachable_hub)
    result.assert_error("cannot be reached", "hf download facebook/bart-base --local-dir DIRECTORY")
    result = run_cli("load", "cnndm", "--limit", 1, **unreachable_hub)
    result.assert_error("hf download abisee/cnn_dailymail", "SUMTOOL_DATA")


def test_cached_model_works_offline(unreachable_hub, models):
    add_to_cache(models["bart"])
    flags = ["--model", "someone/tiny", "--limit", 1, "--max-summary-tokens", 4]
    assert run_cli("decode", tiny.NEWS, *flags, **unreachable_hub).line["system"] == "someone/tiny"


@pytest.mark.parametrize(("status", "hint"), [(403, "hf auth login"), (503, "Try again later")])
def test_http_error_on_the_settings_file_is_not_taken_for_its_absence(
    failing_hub, models, status, hint
):
    add_to_cache(models["bart"])
    result = run_cli("decode", tiny.NEWS, "--model", "someone/tiny", **failing_hub)
    result.assert_error(f"HTTP status {status}", hint)


@pytest.mark.parametrize("status", [401])
def test_gated_model_explains_how_to_log_in(failing_hub):
    result = run_cli("decode", tiny.NEWS, "--model", "someone/gated", **failing_hub)
    result.assert_error("gated or private", "hf auth login")


def test_client_error_is_reported_with_its_cause(monkeypatch):
    def raise_overflow():
        raise OverflowError("timeout is too large")

    monkeypatch.setattr(huggingface_hub, "get_session", raise_overflow)
    monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", "http://127.0.0.1:1")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    with pytest.raises(sumtool.SumtoolError, match="OverflowError: timeout is too large"):
        list(sumtool.decode([{"source": "Rain fell."}], model="someone/tiny"))
