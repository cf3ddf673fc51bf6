# Sourced by the other scripts. Each function installs what is missing, or says how to.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
ROOT=$PWD
CODE_SERVER_VERSION=4.114.0

fail() {
    echo "$*" >&2
    exit 1
}

has() { command -v "$1" >/dev/null 2>&1; }

# from_conda FOLDER PACKAGE: fails if there is no conda of any kind.
from_conda() {
    local tool
    for tool in micromamba mamba conda; do
        if has "$tool"; then
            echo "Installing $2 from conda-forge into $1" >&2
            "$tool" create --quiet --yes --prefix "$ROOT/$1" --override-channels --channel conda-forge "$2" >&2
            return
        fi
    done
    return 1
}

# find_python VERSION: prints such an interpreter.
find_python() {
    local candidate check="import sys, ensurepip; sys.exit('%d.%d' % sys.version_info[:2] != '$1')"
    for candidate in "python$1" "${PYENV_ROOT:-$HOME/.pyenv}/versions/$1"*/bin/python ".cache/python-$1/bin/python"; do
        if has "$candidate" && "$candidate" -c "$check" 2>/dev/null; then
            command -v "$candidate"
            return
        fi
    done
    from_conda ".cache/python-$1" "python=$1" || fail "Needs Python $1 with venv. Install it from https://python.org."
    echo ".cache/python-$1/bin/python"
}

# python_environment FOLDER VERSION PIP_ARGUMENT...: installs again only when the requirements change.
python_environment() {
    local folder=$1 version=$2 python
    shift 2
    if [ ! -x "$folder/bin/python$version" ]; then
        python=$(find_python "$version")
        "$python" -m venv --clear "$folder"
    fi
    local stamp
    stamp="$folder/installed-$({ echo "$@" && cat pyproject.toml; } | cksum | tr -d ' ')"
    if [ ! -e "$stamp" ]; then
        echo "Installing $* into $folder"
        "$folder/bin/python" -m pip install --quiet "$@"
        touch "$stamp"
    fi
}

need_node() {
    [ ! -d .cache/node/bin ] || PATH="$ROOT/.cache/node/bin:$PATH"
    if ! has npm || ! node -e 'process.exit(parseInt(process.versions.node) < 26 ? 1 : 0)'; then
        from_conda .cache/node nodejs=26 ||
            fail "Needs Node.js 26 or newer, with npm. Install it from https://nodejs.org, or with: brew install node"
        PATH="$ROOT/.cache/node/bin:$PATH"
    fi
}

# need_tensordbg EXTRA: the package in .venv, with a freshly built extension.
need_tensordbg() {
    need_node
    python_environment .venv "$(cat .python-version)" --editable ".[$1]"
    [ vscode-extension/node_modules/.package-lock.json -nt vscode-extension/package-lock.json ] ||
        npm --prefix vscode-extension ci --no-audit --no-fund
    npm --prefix vscode-extension run --silent package >/dev/null
}

# The oldest and the newest interpreter for a model, with nothing of tensordbg. PyTorch would take gigabytes in each.
need_other_pythons() {
    python_environment .cache/older-python 3.11 "tensorflow>=2.22,<2.23" "jax>=0.10,<0.11" flax optax
    python_environment .cache/newer-python 3.15 "jax>=0.12,<0.13" flax optax
}

# It has no build for Python 3.13 or newer.
need_mindspore() { python_environment .cache/mindspore 3.11 "mindspore>=2.10,<2.11" "numpy<2"; }

# Sets CODE_SERVER. A copy from conda-forge has to find its own Node.js first on PATH.
need_code_server() {
    CODE_SERVER="$ROOT/.cache/code-server/bin/code-server"
    if [ ! -x "$CODE_SERVER" ] && has code-server; then
        CODE_SERVER=$(command -v code-server)
        return
    fi
    [ -x "$CODE_SERVER" ] || from_conda .cache/code-server "code-server=$CODE_SERVER_VERSION" ||
        fail "Needs code-server. Install it with: curl -fsSL https://code-server.dev/install.sh | sh"
    PATH="$ROOT/.cache/code-server/bin:$PATH"
}

from_apt() {
    has apt-get && [ "$(id -u)" = 0 ] || fail "Needs $1. Install it, for example with: sudo apt install $1"
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$1" >/dev/null
}

need_chromium() { has chromium || has chromium-browser || has google-chrome || from_apt chromium; }

# Those from conda-forge go last on PATH, since they bring a gdb and a compiler of their own.
need_native_tools() {
    has g++ || from_apt g++
    has gdb || from_apt gdb
    PATH="$PATH:$ROOT/.cache/cuda-gdb/bin:$ROOT/.cache/nvcc/bin"
    has cuda-gdb || from_conda .cache/cuda-gdb cuda-gdb=12.9 || fail "Needs cuda-gdb, from the CUDA Toolkit or conda-forge."
    has nvcc || from_conda .cache/nvcc cuda-nvcc=12.9 || fail "Needs nvcc, from the CUDA Toolkit or conda-forge."
}
