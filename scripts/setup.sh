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

# find_python OLDEST_MINOR: prints an interpreter for which TensorFlow has wheels.
find_python() {
    local candidate check="import sys, ensurepip; sys.exit(not (3, $1) <= sys.version_info[:2] <= (3, 13))"
    for candidate in python3 python3.13 python3.12 python3.11 "$ROOT/.cache/python/bin/python"; do
        if has "$candidate" && "$candidate" -c "$check" 2>/dev/null; then
            command -v "$candidate"
            return
        fi
    done
    from_conda .cache/python python=3.13 ||
        fail "Needs Python 3.$1 to 3.13 with venv. Install it, for example with: sudo apt install python3 python3-venv"
    echo "$ROOT/.cache/python/bin/python"
}

# python_environment FOLDER OLDEST_MINOR PIP_ARGUMENT...: installs again only when the requirements change.
python_environment() {
    local folder=$1 oldest=$2 python
    shift 2
    if [ ! -x "$folder/bin/python" ]; then
        python=$(find_python "$oldest")
        "$python" -m venv "$folder"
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
    if ! has npm || ! node -e 'process.exit(parseInt(process.versions.node) < 20 ? 1 : 0)'; then
        from_conda .cache/node nodejs=22 ||
            fail "Needs Node.js 20 or newer, with npm. Install it from https://nodejs.org, or with: brew install node"
        PATH="$ROOT/.cache/node/bin:$PATH"
    fi
}

# need_tensordbg EXTRA: the package in .venv, with a freshly built extension.
need_tensordbg() {
    need_node
    python_environment .venv 11 --editable ".[$1]"
    [ vscode-extension/node_modules/.package-lock.json -nt vscode-extension/package-lock.json ] ||
        npm --prefix vscode-extension ci --no-audit --no-fund
    npm --prefix vscode-extension run --silent package >/dev/null
}

# A second interpreter for the models, with nothing of tensordbg in it. PyTorch for it would take gigabytes.
need_newer_python() {
    python_environment .cache/newer-python 12 "tensorflow>=2.22,<2.23" "numpy<2.6" "jax>=0.11,<0.12" flax optax
}

need_mindspore() { python_environment .cache/mindspore 11 "mindspore>=2.10,<2.11" "numpy<2"; }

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
