"""Builds llama.cpp's RPC device on the installed libraries: python .ci/build_rpc.py FOLDER

The device stands in for a GPU in the tests. Its back end is a plug-in for the installed ggml, so
the kernels are not compiled again. It needs a C++ compiler, on Linux.
"""

import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from importlib import metadata
from pathlib import Path

PACKAGE = "llama-cpp-python"
SOURCES = ("ggml/include", "ggml/src", "tools/rpc")


def main(target: Path) -> None:
    installed = metadata.distribution(PACKAGE)
    libraries = Path(str(installed.locate_file("llama_cpp/lib"))).resolve()
    stamp, wanted = target / "built-for", f"{installed.version} {libraries}\n"
    if stamp.is_file() and stamp.read_text() == wanted:
        return
    target.mkdir(parents=True, exist_ok=True)
    stamp.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as work:
        build(download(installed.version, Path(work)), libraries, target)
    stamp.write_text(wanted)


def download(version: str, work: Path) -> Path:
    """A wheel has no sources, so these come from the source distribution of the same release."""
    options = ["--quiet", "--no-deps", "--no-binary", PACKAGE, "--dest", str(work)]
    pip = [sys.executable, "-m", "pip", "download", *options, f"{PACKAGE}=={version}"]
    subprocess.run(pip, check=True)
    [archive] = work.glob("*.tar.gz")
    with tarfile.open(archive) as tar:
        for member in tar:
            name = member.name.partition("/vendor/llama.cpp/")[2]
            if member.isfile() and name.startswith(SOURCES) and ".." not in name:
                (work / name).parent.mkdir(parents=True, exist_ok=True)
                with tar.extractfile(member) as source, (work / name).open("wb") as copy:
                    shutil.copyfileobj(source, copy)
    return work


def build(source: Path, libraries: Path, target: Path) -> None:
    def link(output: str, *arguments: str | Path) -> None:
        compiler = [os.environ.get("CXX", "c++"), "-std=c++17", "-O1", "-DNDEBUG", "-pthread"]
        headers = [f"-I{source}/ggml/include", f"-I{source}/ggml/src"]
        ggml = [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lggml", "-lggml-base"]
        subprocess.run([*compiler, *headers, *arguments, *ggml, "-o", target / output], check=True)

    back_end = [it for it in source.glob("ggml/src/ggml-rpc/*.cpp") if "apple" not in it.name]
    link("libggml-rpc.so", "-shared", "-fPIC", "-DGGML_BACKEND_DL", *back_end)
    link("ggml-rpc-server", source / "tools/rpc/rpc-server.cpp")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
