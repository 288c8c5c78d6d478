"""`just bench [TABLE]...`: prints the tables in docs/."""

import asyncio
import importlib
import sys

TABLES = (
    "training",
    "task",
    "trips",
    "waits",
    "jobs",
    "calls",
    "background",
    "transfers",
    "project",
    "growth",
    "commands",
    "outputs",
    "notebooks",
)

for name in sys.argv[1:] or TABLES:
    asyncio.run(importlib.import_module(f"tests.benchmarks.{name}").main())
