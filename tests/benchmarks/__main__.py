"""`just bench [NAME...]` prints the tables in docs/: those of the modules named, or of all."""

import asyncio
import importlib
import sys

for name in sys.argv[1:] or ("task", "calls", "transfers", "growth", "outputs", "notebooks"):
    asyncio.run(importlib.import_module(f"tests.benchmarks.{name}").main())
