# The ports-level tests, in seconds.
test *arguments:
    uv run pytest tests/unit tests/contract -n 3 {{ arguments }}

# Real sockets, processes and kernels.
integration *arguments:
    uv run pytest tests/integration -n auto {{ arguments }}

# The stand-in's page in headless Chromium.
browser:
    uv run pytest tests/browser

# Real MCP clients from npm, with only loopback reachable. Needs Linux, Node.js 20 and iproute2.
clients:
    npm install --prefix tests/clients --no-audit --no-fund --no-package-lock --ignore-scripts
    uv run uvx --from . colab-mcp --version  # Fills the cache while there is a network.
    uv run unshare --map-root-user --net sh -c 'ip link set lo up && pytest -m clients tests/clients'

# The long soak.
soak:
    uv run -m tests.soak

# The suite on the lowest dependency versions, then on the newest supported Python.
versions newest="3.15":
    uv run --isolated --python 3.11 --resolution lowest-direct pytest -n auto
    uv run --isolated --python {{ newest }} pytest -n auto

lint:
    uv run ruff check
    uv run ruff format --check
    uv run mypy
    uv run lint-imports

# The tables in docs/: task, calls, transfers, growth, outputs, or by default all.
bench *tables:
    uv run -m tests.benchmarks {{ tables }}

# Regenerate docs/tools.md.
reference:
    uv run -m tests.reference

demo:
    uv run -m tests.demo
