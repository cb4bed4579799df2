"""The `pretrained` extra, with a tiny network created by the test."""

import sys

import pytest

from tests.concepts.scenes import draw_scene, write_example_directory
from vcdstream.concepts.examples import read_training_set
from vcdstream.concepts.pretrained import fetch_network
from vcdstream.concepts.training import train_model
from vcdstream.util.errors import VcdstreamError


def test_missing_extra_gives_an_install_hint(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(VcdstreamError, match=r"pip install 'vcdstream\[pretrained\]'"):
        fetch_network("some/model")


def test_local_network_adds_a_descriptor(tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
    transformers.ResNetModel(config).save_pretrained(tmp_path / "net")
    examples = read_training_set(
        write_example_directory(tmp_path / "train"), pytest.fail, lambda *_: None
    )

    model = train_model(examples, network=fetch_network(str(tmp_path / "net")))

    assert model.arrays["examples/network/features"].shape == (30, 32)
    assert model.concepts[model.predict_image(draw_scene("pitch", 99)).scores.argmax()] == "pitch"
    with pytest.raises(VcdstreamError, match="cannot load"):
        fetch_network(str(tmp_path / "train"))
