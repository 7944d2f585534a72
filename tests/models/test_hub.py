import pickle
import shutil
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

from strictcall import Generator, Model, ModelLoadError, ModelNotFoundError
from strictcall.errors import InvalidRequestError
from strictcall.models import names
from tests.support.splitting import write_split

REPO = "acme/tiny-GGUF"
SPLIT = [f"Q8_0/tiny-Q8_0-0000{part}-of-00002.gguf" for part in (1, 2)]


def test_a_name_loads_and_then_needs_no_network(hub, weights):
    hub.add(REPO, "tiny-Q4_K_M.gguf", "tiny-Q8_0.gguf", data=weights)
    with Model(f"{REPO}:Q8_0") as model:
        assert Generator(model, bool)("Yes?") in (True, False)
        reply = model.create_chat_completion([{"role": "user", "content": "Hi"}], max_tokens=1)
        assert (reply["model"], hub.fetched) == (f"{REPO}:Q8_0", ["tiny-Q8_0.gguf"])
        hub.requests.clear()
        pickled = pickle.dumps(model)
        assert REPO.encode() in pickled and b"snapshots" not in pickled
        with pickle.loads(pickled) as twin:
            assert twin.model_path == model.model_path
    assert hub.requests == []


@pytest.mark.parametrize(
    ("files", "tag", "chosen"),
    [
        ("m-F16 m-Q2_K m-Q4_K_M m-Q8_0", "", "m-Q4_K_M"),
        ("m-F16 m-Q2_K m-Q8_0", ":latest", "m-Q8_0"),
        ("m-F32 m-Q2_K m-Q5_K_M", "", "m-Q5_K_M"),
        ("model imatrix mmproj-Q4_K_M mtp-m-Q8_0", "", "model"),
        ("m.q4_k_m m.q8_0", ":Q4_K_M", "m.q4_k_m"),
        ("m_Q4_0 m_Q4_0_8_8", ":q4_0", "m_Q4_0"),
        ("m-BF16 m-F16", ":F16", "m-F16"),
        ("m-Q6_K m-Q6_K_L", ":Q6_K", "m-Q6_K"),
        ("m-Q4_K_M m-UD-Q4_K_M", ":Q4_K_M", "m-Q4_K_M"),
        ("m-Q4_K_M m-UD-Q4_K_M", ":UD-Q4_K_M", "m-UD-Q4_K_M"),
        ("m-Q4_K_M m-UD-Q4_K_XL", ":Q4_K_XL", "m-UD-Q4_K_XL"),
        ("m-q4_0 m-q4_0-00001-of-00002 m-q4_0-00002-of-00002", ":Q4_0", "m-q4_0"),
        ("a-Q8_0 b-Q8_0", ":b-Q8_0.gguf", "b-Q8_0"),
        (
            "Step3.7-flash-mtp-Q8_0 Q8_0/S-Q8_0-00001-of-00002 Q8_0/S-Q8_0-00002-of-00002",
            ":Q8_0",
            "S-Q8_0-00001-of-00002",
        ),
        ("g-qat-UD-Q4_K_XL MTP/g-Q8_0-MTP", "", "g-qat-UD-Q4_K_XL"),
        ("m-Q2_K m-Q8_0-eagle3 dflash/m-Q4_K_M", "", "m-Q2_K"),
        ("m-MTP-Q4_K_M m-MTP-Q8_0 mtp-m-Q4_K_M", "", "m-MTP-Q4_K_M"),
        ("m-Q4_0 m-imatrix", ":m-imatrix.gguf", "m-imatrix"),
        ("m-Q4_0 m-IQ4_XS-imatrix", ":m-IQ4_XS-imatrix.gguf", "m-IQ4_XS-imatrix"),
        ("m-Q4_0 m-IQ4_XS-imatrix m-BF16.imatrix", ":IQ4_XS", "m-IQ4_XS-imatrix"),
        ("m-Q8_0 m-Q8_0.imatrix", "", "m-Q8_0"),
    ],
)
def test_the_tag_chooses_a_file(hub, go_offline, files, tag, chosen):
    hub.add(REPO, "README.md", *(f"{name}.gguf" for name in files.split()))
    assert names.resolve(REPO + tag).path.name == f"{chosen}.gguf"
    go_offline()
    assert names.resolve(REPO + tag).path.name == f"{chosen}.gguf"


def test_a_draft_head_on_disk_is_not_taken_for_the_model(hub):
    hub.add(REPO, "m-mtp-Q8_0.gguf", "m-Q8_0.gguf")
    hf_hub_download(REPO, "m-mtp-Q8_0.gguf")
    assert names.resolve(f"{REPO}:Q8_0").path.name == "m-Q8_0.gguf"


@pytest.mark.parametrize(
    ("link", "chosen"),
    [
        ("https://huggingface.co/{}/resolve/main/v-Q2_K.gguf", "v-Q2_K.gguf"),
        ("https://huggingface.co/{}/resolve/main/v-Q2_K.gguf?download=true", "v-Q2_K.gguf"),
        ("hf.co/{}/blob/main/old%20one/v-Q2_K.gguf", "old one/v-Q2_K.gguf"),
        (f"https://huggingface.co/{{}}/blob/main/{SPLIT[1]}", SPLIT[0]),
        ("https://huggingface.co/{}/tree/main", SPLIT[0]),
    ],
)
def test_a_link_from_the_browser_opens(hub, link, chosen):
    hub.add(REPO, "v-Q2_K.gguf", "old one/v-Q2_K.gguf", *SPLIT)
    assert names.resolve(link.format(REPO)).path.read_text() == chosen


def test_a_link_keeps_its_revision_and_leads_nowhere_else(hub):
    with pytest.raises(ModelNotFoundError, match="Write owner/repo:Q4_K_M"):
        names.resolve("https://example.invalid/acme/tiny/resolve/main/v.gguf")
    assert hub.requests == []
    hub.add(REPO, "v.gguf")
    names.resolve(f"https://huggingface.co/{REPO}/resolve/v2/v.gguf")
    assert f"/{REPO}/resolve/v2/v.gguf" in hub.requests


@pytest.mark.parametrize("damage", ["stale ref", "dangling link", "stray file", "no refs"])
def test_a_whole_model_opens_offline_whatever_else_the_cache_holds(hub, go_offline, damage):
    hub.add(REPO, "m-Q8_0.gguf")
    path = names.resolve(REPO).path
    repo = path.parents[2]
    if damage == "stale ref":
        (repo / "refs" / "main").write_text("1" * 40)
    elif damage == "dangling link":
        path.with_name("m-Q4_K_M.gguf").symlink_to(repo / "blobs" / "gone")
    elif damage == "stray file":
        (repo / "snapshots" / "notes.txt").touch()
    else:
        shutil.rmtree(repo / "refs")
    go_offline()
    assert names.resolve(REPO).path == names.download_pretrained(REPO, path.name, {})[0] == path
    assert [found.name for found in names.downloaded()] == [f"{REPO}:Q8_0"]


@pytest.mark.parametrize(
    ("files", "name", "message"),
    [
        ("m-Q4_0.gguf m-Q8_0.gguf", f"{REPO}:Q5_K_M", "no model for 'Q5_K_M'.*one of: Q4_0, Q8_0"),
        ("a-Q8_0.gguf b-Q8_0.gguf", REPO, r"several models.*a-Q8_0\.gguf, b-Q8_0\.gguf"),
        ("m-Q4_K_M.gguf draft/m-mtp-Q8_0.gguf", f"{REPO}:Q8_0", "no model for 'Q8_0'.*: Q4_K_M"),
        ("model.safetensors", REPO, "holds no GGUF"),
        ("m-Q8_0.gguf", "acme/tny-GGUF", "no such repository.*HF_TOKEN"),
    ],
)
def test_a_wrong_name_says_what_there_is(hub, files, name, message):
    hub.add(REPO, *files.split())
    with pytest.raises(ModelNotFoundError, match=message):
        Model(name)
    assert hub.fetched == []


@pytest.mark.parametrize(
    "path",
    [
        "modles/secret.gguf",
        "modles/secret.guf",
        "modles/secret.GGUF:Q8_0",
        "modles/secret-Q4_K_M",
        "models/secret",
        "./acme/secret",
        "../secret",
        "~/secret",
        "/acme/secret",
        "a/b/secret",
        "C:/secret",
        "models\\secret",
        "secret",
        Path(REPO),
        Path("granite"),
    ],
)
def test_a_mistyped_path_stays_off_the_network(hub, path):
    Path("models").mkdir()
    with pytest.raises(ModelNotFoundError, match="does not exist"):
        Model(path)
    assert hub.requests == []


def test_a_repository_that_looks_like_a_path_takes_the_host(hub):
    hub.add("acme/tiny.gguf", "m-Q8_0.gguf")
    with pytest.raises(ModelNotFoundError, match=r"write hf\.co/acme/tiny\.cpp"):
        names.resolve("acme/tiny.cpp")
    assert names.resolve("hf.co/acme/tiny.gguf:Q8_0").path.name == "m-Q8_0.gguf"


@pytest.mark.parametrize("name", ["granite", REPO])
def test_an_existing_file_wins(hub, weights, name):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(weights)
    with Model(name) as model:
        assert Path(model.model_path).read_bytes() == weights
    assert hub.requests == []


def test_a_misspelt_setting_is_reported_before_the_download(hub):
    with pytest.raises(InvalidRequestError, match="Did you mean 'n_ctx'"):
        Model(REPO, nctx=512)
    assert hub.requests == []


def test_a_starter_opens_by_name(starter_path):
    with Model("smollm2", vocab_only=True) as model:
        assert model.model_path == starter_path
    with pytest.raises(ModelNotFoundError, match="Did you mean the starter 'granite'"):
        Model("Granit")


def test_a_split_model_loads(hub, tiny_path, tmp_path):
    write_split(tiny_path, tmp_path)
    for part in SPLIT:
        hub.add(REPO, part, data=(tmp_path / Path(part).name).read_bytes())
    with Model(REPO) as model:
        assert Generator(model, bool)("Yes?") in (True, False)
    assert hub.fetched == SPLIT


def test_a_broken_download_is_not_taken_for_a_model_and_goes_on_next_time(hub):
    hub.add(REPO, *SPLIT)
    hub.cut = {SPLIT[1]}
    with pytest.raises(ModelLoadError, match="Could not download Q8_0/tiny-Q8_0-00002"):
        names.resolve(f"{REPO}:Q8_0")
    assert list(names.downloaded()) == []
    hub.cut, hub.fetched = set(), []
    first = names.resolve(f"{REPO}:Q8_0").path
    assert hub.fetched == [SPLIT[1]]
    assert first.with_name(Path(SPLIT[1]).name).read_text() == SPLIT[1]


def test_a_gated_repository_says_how_to_get_in(hub, monkeypatch):
    hub.add(REPO, "m-Q8_0.gguf")
    hub.tokens[REPO] = "hf_member"
    with pytest.raises(ModelLoadError, match=f"gated.*huggingface.co/{REPO}.*HF_TOKEN"):
        names.resolve(REPO)
    monkeypatch.setenv("HF_TOKEN", "hf_member")
    assert names.resolve(REPO).path.read_text() == "m-Q8_0.gguf"


def test_offline_every_downloaded_tag_opens_and_no_other(hub, go_offline):
    hub.add(REPO, "m-Q8_0.gguf", "m-Q2_K.gguf", "m-Q4_K_M.gguf")
    earlier = names.resolve(f"{REPO}:Q8_0")
    hub.add(REPO, "README.md")  # A new commit.
    later = names.resolve(f"{REPO}:Q2_K")
    go_offline()
    assert [names.resolve(earlier.name), names.resolve(later.name)] == [earlier, later]
    assert names.resolve(REPO).path == earlier.path
    with pytest.raises(ModelLoadError, match="offline"):
        names.resolve(f"{REPO}:Q4_K_M")


def test_a_hub_that_is_down_leaves_the_cache_usable(hub):
    hub.add(REPO, "m-Q8_0.gguf")
    before = names.resolve(REPO)
    hub.down = True
    assert names.resolve(REPO) == before
    with pytest.raises(ModelLoadError, match="503"):
        names.resolve(REPO, refresh=True)
    with pytest.raises(ModelLoadError, match=r"(?s)not on disk: .*503"):
        Model.from_pretrained(REPO, "m-Q4_0.gguf")


def test_the_default_does_not_depend_on_what_was_downloaded(hub):
    hub.add(REPO, "m-Q2_K.gguf", "m-Q4_K_M.gguf")
    names.resolve(f"{REPO}:Q2_K")
    assert names.resolve(REPO).path.name == "m-Q4_K_M.gguf"


def test_a_model_changes_only_when_it_is_pulled(hub):
    hub.add(REPO, "m-Q4_K_M.gguf", data=b"old")
    names.resolve(REPO)
    hub.add(REPO, "m-Q4_K_M.gguf", data=b"new")
    assert names.resolve(REPO).path.read_bytes() == b"old"
    names.resolve(REPO, refresh=True)
    assert names.resolve(REPO).path.read_bytes() == b"new"


def test_from_pretrained_finds_one_file_and_all_its_parts(hub):
    hub.add(REPO, "tiny-Q4_0.gguf", *SPLIT)
    path, rest = names.download_pretrained(REPO, "*Q8*", {"n_ctx": 512})
    assert (path.name, rest, hub.fetched) == (Path(SPLIT[0]).name, {"n_ctx": 512}, SPLIT)
    with pytest.raises(ModelNotFoundError, match=r"matches 2.*tiny-Q4_0\.gguf"):
        Model.from_pretrained(REPO, "*.gguf")


@pytest.mark.parametrize("folder", [{}, {"cache_dir": "cache"}, {"local_dir": "files"}])
@pytest.mark.parametrize("filename", ["*Q8_0.gguf", "tiny-Q8_0.gguf", None])
def test_from_pretrained_works_offline(hub, weights, go_offline, filename, folder):
    hub.add(REPO, "tiny-Q8_0.gguf", data=weights)
    hub.add(REPO, "notes.txt")
    arguments = {"additional_files": ["notes.*"], "n_ctx": 512, **folder}
    with Model.from_pretrained(REPO, filename, **arguments) as online:
        path = Path(online.model_path).absolute()
        assert path.with_name("notes.txt").read_text() == "notes.txt"
        assert all(Path(name).absolute() in path.parents for name in folder.values())
        go_offline()
        with Model.from_pretrained(REPO, filename, **arguments) as offline:
            assert (Path(offline.model_path).absolute(), offline.n_ctx()) == (path, 512)
