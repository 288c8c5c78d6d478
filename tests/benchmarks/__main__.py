"""`just bench [task] [calls] [transfers] [growth] [outputs]`: prints the tables in docs/."""

import asyncio
import importlib
import sys

for name in sys.argv[1:] or ("task", "calls", "transfers", "growth", "outputs"):
    asyncio.run(importlib.import_module(f"tests.benchmarks.{name}").main())
