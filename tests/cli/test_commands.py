import io
import sys

import pytest

from strictcall import Model, ModelLoadError
from strictcall.cli import doctor, main
from strictcall.engine.placement import builds, hardware

README = """
--extra-index-url https://wheels.example/whl/cpu
--extra-index-url https://wheels.example/whl/metal
`cu118` `cu121` `cu124` `cu130`
"""


def test_the_demo_ends_with_an_agent_that_is_right(granite, capsys):
    assert main(["demo"]) == 0
    printed = capsys.readouterr().out
    assert "quantity=12" in printed
    *_, stock, hours, answer = printed.splitlines()
    assert stock.startswith("count_stock(") and stock.endswith("'41 in stock'")
    assert hours == """opening_hours({"city": "Porto"}) returned '10:00 to 19:00'"""
    assert all(fact in answer for fact in ("41", "10:00", "19:00"))


@pytest.fixture
def chat(monkeypatch, script, starter_path):
    """Runs `strictcall chat` on typed bytes, and gives its status and each request's texts."""
    requests, create = [], Model.create_chat_completion

    def recorded(model, messages, **fields):
        requests.append([message["content"] for message in messages])
        return create(model, messages, **fields)

    def run(typed, *options, terminal=False):
        stdin = io.TextIOWrapper(io.BytesIO(typed), encoding="ascii")
        stdin.isatty = lambda: terminal
        monkeypatch.setattr(sys, "stdin", stdin)
        return main(["chat", starter_path, *options]), requests

    monkeypatch.setattr(Model, "create_chat_completion", recorded)
    return run


def test_chat_keeps_the_conversation_until_it_is_cleared(chat, script, capsys):
    script.say("One.", "Two.", "Three.")
    typed = '\ufeffCafé\r\n\r\n"""\r\na\r\n  b"""\r\n/clear\r\n/etc/hosts is?\r\n/exit\r\nUnread'
    assert chat(typed.encode(), "--system", "Be brief.") == (
        0,
        [
            ["Be brief.", "Café"],
            ["Be brief.", "Café", "One.", "a\n  b"],
            ["Be brief.", "/etc/hosts is?"],
        ],
    )
    assert capsys.readouterr().out == "One.\nTwo.\nThree.\n"


def test_a_reply_cannot_command_the_terminal(chat, script, capsys):
    script.say("a\x1b[2Jb")
    chat(b"Hi")
    assert capsys.readouterr().out == "a\ufffd[2Jb\n"


def test_a_full_context_ends_a_piped_chat_but_not_a_typed_one(chat, script, capsys):
    typed = b"word " * 400 + b"\nHi\n"
    assert chat(typed, "--n-ctx", "256")[0] == 1
    script.say("Hello.")
    status, requests = chat(typed, "--n-ctx", "256", terminal=True)
    assert (status, requests[-1]) == (0, ["Hi"])
    assert "Type /clear" in capsys.readouterr().err


def test_chat_refuses_input_that_is_not_utf_8(chat, capsys):
    assert chat("Café".encode("cp1252") + b"\n") == (1, [])
    assert "not UTF-8" in capsys.readouterr().err


@pytest.fixture
def machine(monkeypatch):
    def pretend(installer="pip", driver="", runtime=None):
        files = {"INSTALLER": f"{installer}\n", "METADATA": README}
        monkeypatch.setattr(builds, "_distribution_file", files.get)
        monkeypatch.setattr(builds, "_nvidia_smi", lambda: f"| CUDA Version: {driver} |")
        monkeypatch.setattr("ctypes.util.find_library", lambda _: runtime)

    return pretend


@pytest.mark.parametrize(
    ("driver", "runtime", "wanted"),
    [
        ("13.1", None, "whl/cu130 "),
        ("12.2", None, "whl/cu121 "),
        ("13.1", "libcudart.so.12", "whl/cu124 "),
        ("11.4", None, "-DGGML_CUDA=on"),
    ],
)
def test_the_cuda_wheel_suits_the_driver_and_the_libraries(machine, driver, runtime, wanted):
    machine(driver=driver, runtime=runtime)
    assert wanted in builds.install_command("CUDA")


@pytest.mark.parametrize("installer", ["pip", "uv", "conda"])
def test_doctor_helps_when_llama_cpp_does_not_load(machine, monkeypatch, capsys, installer):
    def broken():
        raise ModelLoadError("libcudart.so.12 is missing")

    machine(installer, "12.4")
    monkeypatch.setattr(hardware, "gpu_platform", lambda: "CUDA")
    monkeypatch.setattr(doctor, "bindings", broken)
    assert main(["doctor"]) == 1
    printed, error = capsys.readouterr()
    tools = [line.split()[0] for line in printed.splitlines() if line.startswith("  ")][:3]
    assert (tools[0], sorted(tools)) == (installer, ["conda", "pip", "uv"])
    assert "libcudart.so.12" in error


def test_the_installed_release_names_its_wheels():
    assert '/cpu "llama-cpp-python>=' in builds.prebuilt_command("CPU", "pip")
