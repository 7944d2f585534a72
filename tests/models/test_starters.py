from pathlib import Path

import pytest

import strictcall


def test_granite_has_the_ids_of_its_publishers_tokenizer(granite):
    text = "It's 12345 kettles,\r\n\tcafé 模型 🙂"
    expected = [
        2181,
        596,
        220,
        4513,
        1774,
        597,
        7211,
        645,
        1909,
        197,
        936,
        59958,
        6704,
        45501,
        25287,
        28584,
    ]
    assert granite.tokenize(text) == expected


def test_the_projector_lies_beside_its_model():
    model = Path(strictcall.starter_model("smolvlm"))
    assert model.with_name(f"mmproj-{model.name}").is_file()


def test_an_unknown_starter_lists_the_others():
    with pytest.raises(strictcall.ModelNotFoundError, match="granite, smolvlm"):
        strictcall.starter_model("gpt")


def test_an_interrupted_conversion_leaves_nothing_in_the_cache(tmp_path, monkeypatch):
    def interrupted(path, *_):
        path.write_bytes(b"GGUF")
        raise KeyboardInterrupt

    monkeypatch.setenv("STRICTCALL_CACHE", str(tmp_path))
    monkeypatch.setattr("strictcall.models.starter._write_gguf", interrupted)
    with pytest.raises(KeyboardInterrupt):
        strictcall.starter_model()
    assert list(tmp_path.iterdir()) == []


def test_a_cache_that_cannot_be_written_says_how_to_move_it(tiny_path, monkeypatch):
    monkeypatch.setenv("STRICTCALL_CACHE", str(tiny_path))
    with pytest.raises(strictcall.ModelLoadError, match=r"Could not write.*STRICTCALL_CACHE"):
        strictcall.starter_model()
