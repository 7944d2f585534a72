"""Runs strictcall and its peers in turn, then writes the tables and chart of docs/performance.md.

python -m benchmarks.compare --bfcl bfcl.jsonl.gz
"""

import argparse
import json
import subprocess
from pathlib import Path

from tqdm import tqdm

from benchmarks import peers, report
from benchmarks.contenders import CONTENDERS
from strictcall.engine.hardware import available_cpus
from strictcall.starter import cache_folder, converted


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--bfcl", type=Path, help="BFCL cases; without them, only speed is measured"
    )
    parser.add_argument("--most", type=int, default=40, help="cases per category under auto")
    parser.add_argument("--parts", nargs="+", default=report.PARTS, choices=report.PARTS)
    parser.add_argument("--only", nargs="+", default=list(CONTENDERS), choices=CONTENDERS)
    parser.add_argument("--threads", type=int, default=available_cpus())
    parser.add_argument("--folder", type=Path, default=cache_folder() / "benchmarks")
    arguments = parser.parse_args()
    folder = arguments.folder
    folder.mkdir(parents=True, exist_ok=True)

    # Everything is built first, so that nothing else runs during a timing.
    pythons = {name: peers.python_for(name, folder) for name in tqdm(arguments.only, "Installing")}
    server = str(peers.llama_server(folder)) if "llama-server" in arguments.only else None
    parts = [part for part in arguments.parts if part != "accuracy" or arguments.bfcl]
    progress = tqdm([(part, name) for part in parts for name in arguments.only])
    for part, name in progress:
        progress.set_description(f"{part}: {name}")
        job = {
            "name": name,
            "model": str(converted("Q8_0" if part == "accuracy" else part)),
            "threads": arguments.threads,
            "server": server,
            "bfcl": str(arguments.bfcl) if part == "accuracy" else None,
            "most": arguments.most,
        }
        command = [pythons[name], "-m", "benchmarks.measure", json.dumps(job)]
        run = subprocess.run(command, capture_output=True, text=True, check=False)
        if run.returncode:
            raise SystemExit(f"{name} failed:\n{run.stderr[-2000:]}")
        rows = [json.loads(line) for line in run.stdout.splitlines() if line.startswith("{")]
        report.results_file(folder, part, name).write_text(json.dumps(rows))
    print(report.write(folder))


if __name__ == "__main__":
    main()
