"""Images through the engine: tiny projectors against mtmd's own evaluation, and then SmolVLM."""

import asyncio
import ctypes
import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from pydantic import BaseModel

import strictcall
from strictcall import Generator, Model, errors, image_part
from strictcall.engine.cache import prefixes
from strictcall.engine.native import image_encoder, projector
from strictcall.engine.native.context import NativeContext, context_params, open_context
from strictcall.engine.native.library import bindings
from strictcall.engine.native.mtmd import Chunks, mtmd_bindings
from strictcall.model import runtime_of
from strictcall.runtime import Runtime
from tests.support.tiny import CHATML, write_patch_projector, write_tiny_model, write_tiny_projector

pytestmark = pytest.mark.skipif(
    not hasattr(bindings(), "llama_model_n_embd_inp"), reason="needs a newer mtmd"
)
# Tiles in order; attention both ways in an image; positions in two dimensions; a recurrent state.
PAIRS = [("plain", "tiles"), ("window", "whole"), ("mrope", "grid"), ("hybrid", "tiles")]
# A wrong position or a lost tile moves a log-probability by 0.1 or more.
ROUNDING = 0.02
MARKS = ["<fake_token_around_image>", "<global-img>"]


def noise(seed, width=64, height=48):
    return Image.fromarray(
        np.random.default_rng(seed).integers(0, 256, (height, width, 3), "uint8")
    )


def seeing(folder, kind="plain", mmproj="tiles", **settings):
    write_tiny_projector(folder / "mmproj-tiny.gguf", mmproj)
    path = write_tiny_model(folder / "tiny.gguf", kind, control=MARKS, added=["\n\n"])
    return Model(path, **{"n_gpu_layers": 0} | settings)


def turn(*parts):
    content = [it if isinstance(it, str) else image_part(it) for it in parts]
    return [{"role": "user", "content": content}]


def ask(model, *parts):
    """The five best log-probabilities of the first token, and the reply's usage."""
    options = {"max_tokens": 1, "temperature": 0, "logprobs": True, "top_logprobs": 5}
    reply = model.create_chat_completion(turn(*parts), **options)
    (first,) = reply["choices"][0]["logprobs"]["content"]
    return [it["logprob"] for it in first["top_logprobs"]], reply["usage"]


def by_mtmd(model, text, *images):
    """The same from mtmd's helper, on a fresh context. `@` stands for an image."""
    engine, llama, mtmd = runtime_of(model)._engine, bindings(), mtmd_bindings()
    prompt = f"<s><|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant\n".encode()
    prompt = prompt.replace(b"@", mtmd.mtmd_default_marker())
    given = mtmd.mtmd_input_text(text=prompt, parse_special=True)
    given.text_len = len(prompt)
    bitmaps = [
        mtmd.mtmd_bitmap_init(*it.size, (ctypes.c_uint8 * len(it.tobytes()))(*it.tobytes()))
        for it in images
    ]
    params = context_params(engine.weights, engine.settings)
    params.n_ctx = params.n_batch = params.n_ubatch = 1024
    context, chunks = open_context(engine.weights, engine.settings, params), Chunks()
    with engine.projector._native() as pointer:
        listed = (ctypes.c_void_p * len(bitmaps))(*bitmaps)
        assert not mtmd.mtmd_tokenize(pointer, chunks.pointer, given, listed, len(bitmaps))
        end = ctypes.byref(ctypes.c_int32())
        assert not mtmd.mtmd_helper_eval_chunks(pointer, context, chunks.pointer, 0, 0, 512, 1, end)
    logits = np.array(llama.llama_get_logits_ith(context, -1)[: len(engine.vocabulary.pieces)])
    llama.llama_free(context)
    best = np.sort(logits - np.logaddexp.reduce(logits))[:-6:-1]
    return pytest.approx(best.tolist(), abs=ROUNDING)


@pytest.mark.parametrize(("kind", "mmproj"), PAIRS)
@pytest.mark.parametrize("n_batch", [23, 512])
def test_logits_are_mtmds_however_the_prompt_is_cut_or_reused(tmp_path, kind, mmproj, n_batch):
    first, second = noise(1), noise(2, 40, 72)
    with seeing(tmp_path, kind, mmproj, n_batch=n_batch) as model:
        for parts, text in [
            (("Look", first, "one"), "Look@\none"),
            (("Look", first, "two"), "Look@\ntwo"),
            (("Look", first, second, "two"), "Look@@\ntwo"),
            (("Look", first, second), "Look@@"),
            (("Look", second, "two"), "Look@\ntwo"),
            (("Look here",), "Look here"),
        ]:
            images = [part for part in parts if not isinstance(part, str)]
            assert ask(model, *parts)[0] == by_mtmd(model, text, *images), text


@pytest.mark.parametrize(("kind", "mmproj"), PAIRS)
def test_images_are_right_in_a_batch_whose_passes_find_the_cache_full(
    tmp_path, monkeypatch, kind, mmproj
):
    images, random = [noise(seed % 4) for seed in range(8)], np.random.default_rng(0)
    decode, evaluate = NativeContext.decode, projector.Projector.decode
    with seeing(tmp_path, kind, mmproj) as model:
        scheduler = type(runtime_of(model)._engine._worker._scheduler)
        preempt = scheduler.preempt
        monkeypatch.setattr(scheduler, "preempt", lambda *it: preempt(*it) or True)
        monkeypatch.setattr(
            NativeContext, "decode", lambda *it: random.random() > 0.1 and decode(*it)
        )
        monkeypatch.setattr(
            projector.Projector, "decode", lambda *it: random.random() > 0.1 and evaluate(*it)
        )
        with ThreadPoolExecutor(8) as pool:
            answers = list(pool.map(lambda at: ask(model, images[at], f"Q{at}")[0], range(8)))
        assert answers == [by_mtmd(model, f"@Q{at}", images[at]) for at in range(8)]


@pytest.mark.parametrize("kind", ["plain", "mrope", "hybrid", "window"])
def test_a_large_tile_is_read_in_parts_and_may_be_left_and_taken_up_anywhere(
    tmp_path, monkeypatch, kind
):
    monkeypatch.setattr(image_encoder, "_LONG_TILE", 0)
    image, decode, sizes, jobs = noise(1, 160, 120), NativeContext.decode, [], []
    submit, leave_at = image_encoder.ImageEncoder.submit, None

    def counted(context, spans, inputs=None, axes=None):
        if inputs is not None:
            sizes.append(len(inputs))
            if len(sizes) == leave_at:
                jobs[-1].cancelled = True
                jobs[-1].deliver(strictcall.GenerationError("left"))
        return decode(context, spans, inputs, axes)

    monkeypatch.setattr(NativeContext, "decode", counted)
    monkeypatch.setattr(
        image_encoder.ImageEncoder,
        "submit",
        lambda self, job, then: jobs.append(job) or submit(self, job, then),
    )
    with seeing(tmp_path, kind, "grid" if kind == "mrope" else "tiles", n_batch=7) as model:
        for leave_at in (1, 2, 5):  # noqa: B007
            sizes.clear()
            with pytest.raises(strictcall.GenerationError, match="left"):
                ask(model, "Look", image, "one")
        leave_at = None
        for parts, text in [(("one",), "\none"), ((), ""), (("two",), "\ntwo")]:
            assert ask(model, "Look", image, *parts)[0] == by_mtmd(model, f"Look@{text}", image)
        assert max(sizes) <= 7


@pytest.mark.parametrize("call", ["llama_decode", "llama_process"])
def test_a_large_image_never_takes_a_long_pass(tmp_path, monkeypatch, call):
    if not hasattr(bindings(), call):
        pytest.skip(f"this release lacks {call}")
    if call == "llama_process":
        monkeypatch.delattr(bindings(), "llama_decode", raising=False)
    image, decode, sizes = noise(1, 240, 160), NativeContext.decode, []
    monkeypatch.setattr(
        NativeContext, "decode", lambda *it: sizes.extend(map(len, it[2:3])) or decode(*it)
    )
    with seeing(tmp_path, "mrope", "grid") as model:
        assert ask(model, image, "?")[0] == by_mtmd(model, "@?", image)
    assert sum(sizes) == 600 and max(sizes) <= 128


@pytest.mark.parametrize("kind", ["hybrid", "window"])
def test_a_checkpoint_inside_a_tile_is_right(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(image_encoder, "_LONG_TILE", 0)
    monkeypatch.setattr(prefixes, "CHECKPOINT_MARGIN", 50)
    image, long = noise(1), "x" * 24
    with seeing(tmp_path, kind, n_batch=7) as model:
        prompt = model.tokenize_chat(turn(image, f"a{long}"))
        assert prompt[-50] == prompt[-51] < 0
        ask(model, image, f"a{long}")
        best, usage = ask(model, image, f"b{long}")
        assert usage["prompt_tokens_details"]["cached_tokens"] >= len(prompt) - 50
        assert best == by_mtmd(model, f"@b{long}", image)


@pytest.mark.gpu
@pytest.mark.parametrize(("kind", "mmproj"), PAIRS)
def test_logits_are_mtmds_on_a_gpu(tmp_path, kind, mmproj):
    with seeing(tmp_path, kind, mmproj, n_gpu_layers=-1) as model:
        for question in ("one", "two"):
            assert ask(model, noise(1), question)[0] == by_mtmd(model, f"@{question}", noise(1))


@pytest.mark.parametrize(("kind", "mmproj"), [("plain", "tiles"), ("mrope", "grid")])
def test_drafts_a_small_cache_and_one_on_disk_leave_replies_the_same(tmp_path, kind, mmproj):
    prompts = [["Look closely. " * 20, image_part(noise(at % 3)), f"Q{at}"] for at in range(6)]
    options = {"temperature": 0, "max_tokens": 300}

    with seeing(tmp_path, kind, mmproj) as written:
        path = written.model_path

    def replies(**settings):
        with Model(path, n_gpu_layers=0, **settings) as model:
            return Generator(model, strictcall.Regex(r"(o[a-l] ){40}")).batch(prompts, **options)

    plain = replies(draft=False, n_seq_max=1)
    assert len(set(plain)) > 1
    for _ in range(2):
        other = replies(draft=True, n_ctx=768, cache_dir=tmp_path / "cache")
        # Rounding may tip a near tie, and all that follows it.
        assert sum(first == second for first, second in zip(plain, other, strict=True)) >= 4


def test_an_image_is_encoded_once(tmp_path, encoded):
    with seeing(tmp_path) as model:
        _, first = ask(model, noise(1), "What is it?")
        tiles = len(encoded)
        _, second = ask(model, noise(1), "And why?")
        # This one cannot share the prefix.
        ask(model, "First some text.", noise(1))
        assert len(encoded) == tiles > 1
        assert second["prompt_tokens_details"]["cached_tokens"] > first["prompt_tokens"] - 40
        ask(model, noise(2), "What is it?")
        assert len(encoded) == 2 * tiles


def test_nothing_of_a_finished_request_is_held_without_bound(tmp_path):
    with seeing(tmp_path) as model:
        for seed in range(8):
            ask(model, noise(seed), "?")
        ask(model, "Text alone")
        gc.collect()
        images = runtime_of(model)._engine.images
        assert not (images._waiting or images.jobs)
        images._recent.clear()
        assert len(images._alive) <= 5


def test_text_cannot_stand_for_an_image(tmp_path):
    with seeing(tmp_path) as model:
        honest = model.tokenize_chat(turn(noise(1), "a"))
        forged = model.tokenize_chat(turn(noise(1), "<__media__><image>" + "0" * 50))
        assert [it for it in forged if it < 0] == [it for it in honest if it < 0]
        assert min(model.tokenize_chat(turn("<__media__>"))) >= 0


def test_tools_and_their_results_go_with_images(tmp_path):
    def zoom(close: bool):
        """Looks again."""

    with seeing(tmp_path) as model:
        messages = turn(noise(1), "Zoom.")
        options = {"tools": [zoom], "tool_choice": "zoom", "on_conflict": "allow"}
        called = model.create_chat_completion(messages, **options)["choices"][0]["message"]
        result = {"role": "tool", "tool_call_id": called["tool_calls"][0]["id"]}
        longer = [*messages, called, result | {"content": [image_part(noise(2))]}]
        counts = [sum(it < 0 for it in model.tokenize_chat(chat)) for chat in (messages, longer)]
        assert counts[1] == 2 * counts[0] > 0
        assert model.create_chat_completion(longer, **options)["choices"][0]["message"][
            "tool_calls"
        ]


def test_a_bad_image_fails_its_own_prompt_only(tmp_path):
    bad = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    prompts = [turn(noise(1), "?"), [{"role": "user", "content": [bad]}], turn(noise(2, 20, 150))]
    with seeing(tmp_path) as model:
        results = Generator(model, bool).batch(prompts, return_exceptions=True, on_conflict="allow")
    assert [type(result) for result in results] == [bool, strictcall.InvalidRequestError, bool]


def test_too_many_images_are_refused_before_all_are_read(tmp_path):
    with seeing(tmp_path, n_ctx=1024) as model:
        with pytest.raises(strictcall.ContextOverflowError, match="Send fewer"):
            ask(model, *map(noise, range(100)))
        assert len(runtime_of(model)._engine.images._layouts) < 10


def test_an_image_that_needs_one_pass_must_fit_in_one(tmp_path):
    model = seeing(tmp_path, "window", "whole", n_batch=8)
    with model, pytest.raises(strictcall.InvalidRequestError, match="n_ubatch"):
        ask(model, noise(1), "?")


@pytest.mark.parametrize(("size", "least"), [((1920, 1080), 450), ((5000, 3000), 300)])
def test_an_image_too_large_for_a_pass_is_scaled_to_fit(tmp_path, size, least):
    write_patch_projector(tmp_path / "mmproj-tiny.gguf")
    path = write_tiny_model(tmp_path / "tiny.gguf", "window", control=["<|image>", "<image|>"])
    screenshot = noise(1, 192, 108).resize(size, Image.Resampling.NEAREST).convert("L")
    call = {"id": "call_1", "function": {"name": "screenshot", "arguments": "{}"}}
    shown = turn(screenshot, "What is it?")
    result = {"role": "tool", "tool_call_id": "call_1", "content": shown[0]["content"][:1]}
    with Model(path, n_gpu_layers=0) as model:
        for messages in (
            shown,
            [*turn("Look."), {"role": "assistant", "tool_calls": [call]}, result],
        ):
            assert least < sum(token < 0 for token in model.tokenize_chat(messages)) <= 512
            # As if other images had come between, so that this one is scaled again.
            runtime_of(model)._engine.images._waiting.clear()
            reply = model.create_chat_completion(messages, max_tokens=1)
            assert reply["usage"]["completion_tokens"] == 1


@pytest.fixture
def stuck(monkeypatch):
    """Encoding lasts until it is cancelled. The events say that it has begun, and ended."""
    encode, begun, ended = projector.Projector.encode, threading.Event(), threading.Event()

    def slowly(self, chunk, is_cancelled):
        begun.set()
        while not is_cancelled():
            ended.wait(0.01)
        ended.set()
        return encode(self, chunk, is_cancelled)

    monkeypatch.setattr(projector.Projector, "encode", slowly)
    return begun, ended


def test_text_goes_on_while_an_image_is_encoded_and_closing_ends_that(tmp_path, stuck):
    with ThreadPoolExecutor(1) as pool, seeing(tmp_path) as model:
        waiting = pool.submit(ask, model, noise(1), "?")
        assert stuck[0].wait(30)
        assert ask(model, "Text")[1]["completion_tokens"] == 1
        assert runtime_of(model)._engine.queue() == (0, 1)
    assert isinstance(waiting.exception(), strictcall.ModelClosedError)


def test_a_timeout_ends_the_encoding(tmp_path, stuck):
    with seeing(tmp_path) as model:
        messages = turn(noise(1), "?")
        model.tokenize_chat(messages)
        with pytest.raises(strictcall.RequestTimeoutError):
            model.create_chat_completion(messages, timeout=0.5)
        assert stuck[1].wait(30)


def test_an_encoding_that_is_cancelled_ends_early_and_is_not_kept(tmp_path, monkeypatch):
    encode, asked = projector.Projector.encode, []

    def cancelled_at_the_first_pause(self, chunk, _):
        return encode(self, chunk, lambda: asked.append(1) or len(asked) > 1)

    with seeing(tmp_path) as model:
        with monkeypatch.context() as patch:
            patch.setattr(projector.Projector, "encode", cancelled_at_the_first_pause)
            with pytest.raises(strictcall.GenerationError, match="cancelled"):
                ask(model, noise(1), "?")
        # Before it, in its first pause, and after it.
        assert len(asked) == 3
        assert ask(model, noise(1), "?")[0] == by_mtmd(model, "@?", noise(1))


def test_no_more_images_are_read_for_a_caller_who_has_left(tmp_path, monkeypatch):
    read, begun, left, done = image_encoder.read_pixels, *(threading.Event() for _ in range(3))
    urls, look = [], Runtime.prepare

    def slowly(url):
        urls.append(url)
        begun.set()
        left.wait(30)
        # Past the first milliseconds of a request, which are never interrupted.
        threading.Event().wait(0.02)
        return read(url)

    def prepare(*arguments):
        try:
            return look(*arguments)
        finally:
            done.set()

    async def leave(model):
        task = asyncio.create_task(Generator(model, bool).acall(turn(*map(noise, range(8)), "?")))
        await asyncio.to_thread(begun.wait, 30)
        task.cancel()
        await asyncio.wait([task])
        left.set()

    monkeypatch.setattr(image_encoder, "read_pixels", slowly)
    monkeypatch.setattr(Runtime, "prepare", prepare)
    with seeing(tmp_path) as model:
        asyncio.run(leave(model))
        assert done.wait(30)
    assert len(urls) == 1


def test_an_encoded_image_is_not_read_again_and_none_is_read_on_the_worker(tmp_path, monkeypatch):
    read, threads = image_encoder.read_pixels, []
    monkeypatch.setattr(
        image_encoder,
        "read_pixels",
        lambda url: threads.append(threading.current_thread().name) or read(url),
    )
    with seeing(tmp_path) as model:
        ask(model, *map(noise, range(6)), "?")
        assert len(threads) > 6 and "strictcall-worker" not in threads
        threads.clear()
        ask(model, "A new first word", *[noise(1)] * 4, "?")
    assert threads == []


def test_scopes_share_no_work_on_images(tmp_path, encoded):
    def tiles(**options):
        encoded.clear()
        model.create_chat_completion(turn(noise(1), "?"), max_tokens=1, **options)
        return len(encoded)

    with seeing(tmp_path) as model:
        images = runtime_of(model)._engine.images
        count = tiles(cache_prompt=False)
        assert count and not (images._layouts or images._recent or images._waiting)
        asked = [{}, {"cache_salt": "a"}, {"user": "ann"}, {"cache_prompt": False}]
        assert [tiles(**options) for options in asked] == [count] * 4
        assert [tiles(**options) for options in asked] == [0, 0, 0, count]


def test_image_max_tokens_bounds_an_image_or_says_that_it_cannot(tmp_path, monkeypatch):
    with seeing(tmp_path, "mrope", "grid", image_max_tokens=20) as model:
        assert 10 < sum(it < 0 for it in model.tokenize_chat(turn(noise(1, 300, 200)))) <= 20
    monkeypatch.setattr(errors, "_warned", set())
    model = seeing(tmp_path, image_max_tokens=20)
    with model, pytest.warns(strictcall.ArgumentWarning, match="image_max_tokens"):
        ask(model, noise(1))


def test_a_template_that_drops_an_image_is_an_error(tmp_path):
    forgetful = CHATML.replace("message.content", "message.content.split('[cut]')[-1]")
    model = seeing(tmp_path, chat_template=forgetful)
    with model, pytest.raises(strictcall.TemplateError, match="holds an image"):
        model.tokenize_chat(turn(noise(1), "[cut] Well?"))


def test_a_wrong_projector_is_named_and_does_not_stop_text(tmp_path):
    path = write_tiny_model(tmp_path / "tiny.gguf")
    narrow = write_tiny_projector(tmp_path / "mmproj-tiny.gguf", width=32)
    for wrong in (narrow, path):
        with pytest.raises(strictcall.ModelLoadError, match="mmproj file of the same model"):
            Model(path, mmproj_path=wrong)
    with pytest.raises(strictcall.ModelNotFoundError, match="mmproj_path"):
        Model(path, mmproj_path=tmp_path / "none.gguf")
    unmarked = write_tiny_projector(tmp_path / "other.gguf")
    model = Model(path, mmproj_path=unmarked)
    with model, pytest.raises(strictcall.ModelLoadError, match="lacks its marks"):
        ask(model, noise(1))
    with Model(path) as model:
        with pytest.raises(strictcall.ModelLoadError, match=r"mmproj-tiny\.gguf"):
            ask(model, noise(1))
        assert ask(model, "Text")[1]["completion_tokens"] == 1


class Invoice(BaseModel):
    number: int
    city: str


# On a CPU, the example in docs/images.md does the same.
@pytest.mark.gpu
def test_a_typed_result_is_read_from_a_rendered_image(encoded):
    page, font = Image.new("RGB", (512, 256), "white"), ImageFont.load_default(48)
    ImageDraw.Draw(page).text((30, 40), "Invoice number: 4173\n\nCity: Lisbon", "black", font)
    with Model(strictcall.starter_model("smolvlm")) as model:
        invoice = Generator(model, Invoice)(turn(page, "Read the invoice."), temperature=0)
        tiles = len(encoded)
        number = Generator(model, int)(turn(page, "What is the invoice number?"), temperature=0)
    assert (invoice.number, invoice.city, number) == (4173, "Lisbon", 4173)
    assert len(encoded) == tiles
