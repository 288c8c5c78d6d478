# The ports-level tests, in seconds.
test *arguments:
    uv run --no-compile-bytecode pytest tests/unit tests/contract -n 2 {{ arguments }}

# Real sockets, processes and kernels.
integration *arguments:
    uv run pytest tests/integration {{ arguments }}

# The stand-in's page in headless Chromium.
browser:
    uv run pytest -n 0 tests/browser

# Real MCP clients from npm, with only loopback reachable. Needs Linux, Node.js 20 and iproute2.
clients *arguments: bundles
    npm install --prefix tests/clients --no-audit --no-fund --no-package-lock --ignore-scripts
    uv run uvx --from . colab-mcp --version  # Fills the cache while there is a network.
    uv run unshare --map-root-user --net sh -c 'ip link set lo up && pytest -n 0 -m clients tests/clients {{ arguments }}'

# The Claude Desktop bundle, the Claude Code plugin and the Gemini CLI extension, in dist/.
bundles:
    uv run --no-project --python '>=3.11' bundles/build.py

# Whether the install needs no compiler on each common platform, but where the README says so.
platforms:
    #!/usr/bin/env bash
    set -euo pipefail
    resolve() {
        # Take the newest versions, as a user's install does, and then ask for their wheels.
        target=(--quiet --python-version "$1" --python-platform "$2")
        uv pip compile "${target[@]}" pyproject.toml | grep -v "^${3:-#}" |
            uv pip compile "${target[@]}" --offline --no-deps --only-binary :all: - >/dev/null
        echo "Python $1 on $2: wheels for everything${3:+ but $3}"
    }
    export -f resolve
    for python in 3.11 3.14; do
        printf "$python %s\n" {x86_64,aarch64}-manylinux_2_28 x86_64-unknown-linux-musl \
            aarch64-apple-darwin "x86_64-apple-darwin dependency-injector" x86_64-pc-windows-msvc
    done | xargs -L 1 -P 12 bash -o pipefail -ec 'resolve "$@"' -

# The main job and the project loop on Windows' Python under Wine. Needs Debian and micromamba.
windows *arguments:
    tests/windows/prepare
    uv run pytest -n 0 -m windows tests/windows {{ arguments }}

# The simulation of users and faults: many seeds, or those given, as in `just soak 7 --shrink`.
soak *arguments:
    uv run -m tests.simulation {{ arguments }}

# Real trainers under faults, as in `just trainers 3 --only dcp`. pip's settings choose torch's build.
trainers *arguments:
    UV_PROJECT_ENVIRONMENT=.venv-trainers uv sync --quiet --inexact
    .venv-trainers/bin/pip install --quiet -r tests/trainers/requirements.txt
    test -d .venv-trainers/wheels || .venv-trainers/bin/pip wheel --quiet -w .venv-trainers/wheels hydra-core
    .venv-trainers/bin/python -m tests.trainers {{ arguments }}

# The suite on the lowest dependency versions and through the command, then on the newest supported Python.
versions newest="3.15":
    UV_PROJECT_ENVIRONMENT=.venv-lowest uv run --python 3.11 --resolution lowest-direct pytest --through-stdio
    UV_PROJECT_ENVIRONMENT=.venv-newest uv run --python {{ newest }} pytest

# The status tests on the newest IPython and ipykernel, which a local runtime has.
newest-kernel *arguments:
    uv run --with 'ipython>=9.8' --with 'ipykernel>=7' python -m pytest \
        tests/integration/test_statuses.py tests/integration/test_time_limits.py \
        tests/integration/test_joining.py tests/integration/test_steps.py {{ arguments }}

lint:
    uv run ruff check
    uv run ruff format --check
    uv run mypy
    uv run lint-imports

# The tables in docs/: those named in tests/benchmarks/__main__.py, or by default all.
bench *tables:
    uv run -m tests.benchmarks {{ tables }}

# Regenerate docs/tools.md.
reference:
    uv run -m tests.reference

demo:
    uv run -m tests.demo
