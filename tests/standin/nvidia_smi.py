#!/usr/bin/env python
"""A machine's `nvidia-smi`. It answers `-L` and `--query-gpu`."""

import argparse
from pathlib import Path

import standin_account


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("-L", action="store_true")
    parser.add_argument("--query-gpu", default="name,memory.used,memory.total,utilization.gpu")
    parser.add_argument("--format", default="csv")
    asked = parser.parse_args()
    name, memory = Path(__file__).with_name("gpu").read_text().splitlines()
    use = standin_account.read("gpu")
    known = {
        "index": (0, ""),
        "name": (name, ""),
        "memory.total": (memory, "MiB"),
        "memory.used": (use["mebibytes"], "MiB"),
        "memory.free": (int(memory) - use["mebibytes"], "MiB"),
        "utilization.gpu": (use["percent"], "%"),
    }
    fields, options = asked.query_gpu.split(","), asked.format.split(",")
    if unknown := set(fields) - set(known):
        parser.error(f"unknown fields: {sorted(unknown)}")
    if asked.L:
        print(f"GPU 0: {name} (UUID: GPU-0)")
        return
    if "noheader" not in options:
        print(", ".join(f"{f} [{known[f][1]}]" if known[f][1] else f for f in fields))
    rows = [known[field] for field in fields]
    print(", ".join(f"{v} {u}" if u and "nounits" not in options else str(v) for v, u in rows))


if __name__ == "__main__":
    main()
