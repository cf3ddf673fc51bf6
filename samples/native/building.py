"""Builds the libraries of these samples with debug information, when their source has changed."""

import subprocess
from pathlib import Path


def library(source, compiler, *flags):
    source = Path(__file__).with_name(source)
    built = source.with_suffix(".so")
    if not built.exists() or built.stat().st_mtime < source.stat().st_mtime:
        print(f"Building {built.name}", flush=True)
        subprocess.run([compiler, "-g", "-O0", "-shared", source, "-o", built, *flags], check=True)
    return str(built)


def for_pytorch(source):
    import torch

    home, abi = Path(torch.__file__).parent, int(torch.compiled_with_cxx11_abi())
    flags = ["-fPIC", "-std=c++20", f"-D_GLIBCXX_USE_CXX11_ABI={abi}", f"-I{home}/include"]
    return library(source, "g++", *flags, f"-L{home}/lib", "-lc10", "-ltorch_cpu")


def for_tensorflow(source):
    from tensorflow import sysconfig

    flags = [*sysconfig.get_compile_flags(), *sysconfig.get_link_flags()]
    return library(source, "g++", "-fPIC", "-w", "-DNDEBUG", *flags)


def for_cuda(source):
    return library(source, "nvcc", "-G", "-Xcompiler", "-fPIC")
