"""Against a hub of our own on loopback."""

import hashlib
import http.server
import json
import shutil
import threading
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import pytest
import torch
import transformers as hf

from flair_ranker import RankerError
from tests import tiny

COMMIT, LATER = "a" * 40, "b" * 40


class Hub(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        server = self.server
        server.requests.append((self.command, self.path))
        revision, _, name = self.path.partition("/resolve/")[2].partition("/")
        commit = server.main if revision == "main" else revision
        file = server.commits.get(commit, Path("/absent")) / name
        status = server.busy[name].pop() if server.busy.get(name) else 200 if file.is_file() else 404
        body = file.read_bytes() if status == 200 else b""
        self.send_response(status)
        headers = {"X-Repo-Commit": commit, "ETag": hashlib.sha1(body).hexdigest(), "Content-Length": len(body)}
        headers |= server.error_codes if status == 404 else {}
        for header, value in headers.items():
            self.send_header(header, str(value))
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *details):
        pass


@pytest.fixture
def hub(bert, tmp_path, monkeypatch):
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.commits, server.main = {COMMIT: Path(shutil.copytree(bert, tmp_path / "files"))}, COMMIT
    server.requests, server.busy, server.error_codes = [], {}, {"X-Error-Code": "EntryNotFound"}
    threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
    address, constants = f"http://127.0.0.1:{server.server_port}", huggingface_hub.constants
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(
        huggingface_hub.file_download,
        "HUGGINGFACE_CO_URL_TEMPLATE",
        address + "/{repo_id}/resolve/{revision}/{filename}",
    )
    monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", address)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(hf.utils.hub, "TRANSFORMERS_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.utils._http.time", SimpleNamespace(sleep=lambda seconds: None))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    assert huggingface_hub.hf_hub_url("some/model", "config.json").startswith(address)
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def selector():
    return tiny.selector("text_classification")


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "tokenizer_config.json"])
def test_a_busy_hub_is_asked_again(name, hub, selector):
    hub.busy[name] = [429, 429, 503]
    assert selector.rank("some/model").best.revision == COMMIT
    assert hub.busy[name] == []


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_hub_that_stays_busy_is_named_as_the_cause(name, hub, selector):
    hub.busy[name] = [429] * 50
    with pytest.raises(RankerError, match=r"hub is busy \(HTTP 429\)"):
        selector.rank("some/model")
    assert not any("pytorch_model" in path for _, path in hub.requests)


def test_weights_in_the_old_format_are_fetched_once_and_never_converted(hub, selector):
    folder = hub.commits[COMMIT]
    torch.save(hf.AutoModel.from_pretrained(folder).state_dict(), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    selector.build_model(selector.rank("some/model"))
    assert [path.rpartition("/")[2] for verb, path in hub.requests if verb == "GET" and "_model" in path] == [
        "pytorch_model.bin"
    ]
    assert not any("discussions" in path or "commits" in path for _, path in hub.requests)


def test_a_mirror_without_error_codes_serves_a_model_that_lacks_optional_files(hub, selector):
    files, hub.error_codes = hub.commits[COMMIT], {}
    hf.AutoTokenizer.from_pretrained(files).save_vocabulary(str(files))
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (files / name).unlink()
    assert selector.rank("some/model").best.revision == COMMIT


def test_a_cached_model_with_a_large_vocabulary_loads_without_the_hub(hub, selector, tmp_path):
    words = [*(hub.commits[COMMIT] / "vocab.txt").read_text().split(), *(f"w{number}" for number in range(100_001))]
    (tmp_path / "vocab.txt").write_text("\n".join(words))
    hf.BertTokenizerFast(str(tmp_path / "vocab.txt")).save_pretrained(hub.commits[COMMIT])
    first = selector.rank("some/model", cache=False)
    hub.requests.clear()
    assert selector.rank(first.best, cache=False).best.score == first.best.score
    assert hub.requests == []
    assert selector.build_model(first).embeddings.base_model_name == "some/model"


def test_an_entry_is_ranked_again_on_its_own_revision(hub, selector, tiny_model):
    entry = selector.rank("some/model").best
    hub.commits[LATER], hub.main = Path(tiny_model("bert", 1)), LATER
    assert (selector.rank([entry]).best.revision, selector.rank("some/model").best.revision) == (COMMIT, LATER)


def test_a_tokenizer_that_transformers_5_saved_loads(hub, selector, bert):
    settings = hub.commits[COMMIT] / "tokenizer_config.json"
    later = {"tokenizer_class": "TokenizersBackend", "backend": "tokenizers", "extra_special_tokens": []}
    settings.write_text(json.dumps(json.loads(settings.read_text()) | later))
    (hub.commits[COMMIT] / "vocab.txt").unlink()
    assert selector.rank("some/model").best.score == pytest.approx(selector.rank(bert).best.score)
