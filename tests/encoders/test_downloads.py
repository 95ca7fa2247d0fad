import json
import threading

from huggingface_hub.errors import EntryNotFoundError

from flair_ranker.encoders.base import download_ahead
from flair_ranker.encoders.transformer import Transformer


def test_the_weights_of_later_models_are_fetched_in_the_background(tmp_path, monkeypatch):
    hub = {
        "a/whole": ["model.safetensors", "pytorch_model.bin"],
        "a/sharded": ["model.safetensors.index.json", "1", "2"],
    }
    (index := tmp_path / "index").write_text(json.dumps({"weight_map": {"x": "1", "y": "2", "z": "1"}}))
    fetched, finished = [], threading.Event()

    def download(repository, name, revision):
        if name not in hub[repository]:  # For "a/gone", a KeyError.
            raise EntryNotFoundError(name)
        fetched.append((repository, name, threading.current_thread() is threading.main_thread()))
        if name == "2":
            finished.set()
        return index

    monkeypatch.setattr("flair_ranker.encoders.hub.hf_hub_download", download)
    with download_ahead([Transformer(n, "0" * 40, location=n) for n in ("a/gone", *hub)]):
        assert finished.wait(60)
    assert fetched == [("a/whole", "model.safetensors", False), *(("a/sharded", n, False) for n in hub["a/sharded"])]
