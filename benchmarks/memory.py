"""Resident memory over 1,000 extractions through LangChain. Linux only."""

import os
from pathlib import Path

from tqdm import tqdm

import strictcall
from benchmarks import workloads
from langchain_strictcall import ChatLlamaCpp

# The starter model's F16 cache: keys and values of 192 numbers, in 30 layers, for 8,192 tokens.
CACHE_BYTES = 2 * 192 * 2 * 30 * 8192


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def main():
    path = strictcall.starter_model()
    extract = ChatLlamaCpp(
        model_path=path, temperature=0, on_conflict="allow"
    ).with_structured_output(workloads.Order)
    fixed = (os.path.getsize(path) + CACHE_BYTES) / 1e6
    tqdm.write(f"Weights and cache: {fixed:.0f} MB")
    for done in tqdm(range(100, 1001, 100)):
        extract.batch(workloads.orders(100, start=done), {"max_concurrency": 16})
        tqdm.write(f"After {done} requests: {resident_megabytes() - fixed:.0f} MB more")


if __name__ == "__main__":
    main()
