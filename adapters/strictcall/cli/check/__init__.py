"""`strictcall doctor MODEL --check`: runs a model on its device, and says whether all works."""

import contextlib
import functools
import math
import warnings
from collections.abc import Mapping
from typing import Any

from strictcall.cli.check import logits, requests, template
from strictcall.cli.check.report import Outcome, Report
from strictcall.engine.engine import Engine
from strictcall.engine.native import devices
from strictcall.engine.native.context import context_params
from strictcall.engine.placement import offload
from strictcall.errors import InvalidRequestError, ModelLoadError, StrictCallError
from strictcall.model import Model, runtime_of
from strictcall.models.located import Located
from strictcall.options.loading import Settings


def check(source: str, given: Mapping[str, Any], found: Located, loading: Settings) -> None:
    """Raises if it finds a fault. `found` and `loading` are what `source` and `given` lead to."""
    if loading.vocab_only:
        raise InvalidRequestError("--check needs the weights, which vocab_only leaves out.")
    report = Report([found.path, loading.lora_path, loading.mmproj_path, loading.cache_dir])

    def show(message: object, *_: Any, **__: Any) -> None:
        report.say("Warning", str(message))

    with warnings.catch_warnings():
        warnings.showwarning = show
        named = f" ({found.name})" if found.name != found.path.stem else ""
        report.say("Model", found.path.name + named)
        report.say("Settings", ", ".join(map(_setting, given.items())) or "the defaults")
        if devices.gpus():
            # The load meets the same error, if it has a bearing.
            with contextlib.suppress(ModelLoadError):
                report.say("Plan", " ".join(offload.explain(found.path, loading)))
        try:
            model = Model(source, **given)
        except ModelLoadError as error:
            report.add("Loading", Outcome("fault", str(error)))
        else:
            with model:
                _run(report, model, functools.partial(_with_own_template, source, given))
    report.say("Verdict", report.verdict())
    if report.faults:
        raise StrictCallError("The check found a fault.")


def _run(report: Report, model: Model, with_own_template: template.Loader) -> None:
    engine = runtime_of(model).engine
    if model.reranks or not engine.weights.generates:
        raise InvalidRequestError("--check is for chat models, and this one writes no text.")
    report.say("File", _file(engine))
    report.say("Placement", _placement(engine))
    report.say("Dialect", f"{model.dialect.name}: {model.dialect.origin}")
    report.run("Template", template.check, model, with_own_template)
    report.run("Call", requests.call, model)
    report.run("Typed", requests.typed_result, model)
    report.run("Batch", requests.batch, model)
    jobs = logits.Jobs(engine)
    report.run("Speed", logits.speed, jobs)
    report.run("Cached", logits.cached, jobs)
    report.run("Drafted", logits.drafted, jobs)


def _with_own_template(source: str, given: Mapping[str, Any]) -> Model:
    """It shares the engine that is loaded."""
    settings: dict[str, Any] = {**given, "chat_template": None}
    return Model(source, **settings)


def _setting(item: tuple[str, Any]) -> str:
    """Texts are left out: they are paths, templates and prompts, which are the user's own."""
    name, value = item
    parts = value if isinstance(value, list) else [value]
    return f"{name}={value if all(isinstance(it, int | float) for it in parts) else '(given)'}"


def _file(engine: Engine) -> str:
    import gguf

    weights = engine.weights
    facts = [weights.architecture]
    number = weights.metadata.get("general.file_type")
    kinds = {str(kind.value): kind.name.partition("_")[2] for kind in gguf.LlamaFileType}
    if number is not None:
        facts.append(kinds.get(number, f"file type {number}"))
    size = sum(tensor.size for tensor in weights.tensors.values())
    facts.append(f"{math.ceil(size / 2**20):,} MiB")
    if weights.recurrent:
        facts.append("recurrent state")
    if weights.window:
        facts.append(f"a window of {weights.window:,} tokens")
    return ", ".join(facts)


def _placement(engine: Engine) -> str:
    """Where it is, which after a failed attempt is not where the plan had it."""
    weights, settings = engine.weights, engine.settings
    where = "the CPU"
    if weights.offloaded:
        count = weights.number("block_count") + 1
        layers = min(weights.gpu_layers, count) if weights.gpu_layers > 0 else count
        where = f"{layers} of {count} layers on {' and '.join(gpu.name for gpu in weights.gpus)}"
        if settings.n_cpu_moe:
            where += f", without the experts of {settings.n_cpu_moe}"
    threads = context_params(weights, settings).n_threads
    sizes = f"n_ctx={engine.context_size}, n_seq_max={engine.sequences}, n_threads={threads}"
    return f"{where}; {sizes}"
