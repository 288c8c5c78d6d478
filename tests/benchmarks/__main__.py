"""`just bench [task] [calls] [transfers] [growth]`: prints the tables of docs/performance.md."""

import asyncio
import importlib
import sys

for name in sys.argv[1:] or ("task", "calls", "transfers", "growth"):
    asyncio.run(importlib.import_module(f"tests.benchmarks.{name}").main())
