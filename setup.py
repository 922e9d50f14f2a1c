"""Builds the Cython back end. Everything else is declared in pyproject.toml."""

import hashlib
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import Cython
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

sys.path.insert(0, "csrc")
from translate import translate

KERNELS = [
    *sorted(Path("fastql/kernels").glob("*structs.py")),
    *sorted(Path("fastql/kernels/loops").rglob("*.py")),
]

# Kernels that use vectors get a module for each width, and fastql.kernels picks one at run time.
# The others are compiled once, into the module _scalar.
WIDTHS = {"portable": []}
if sysconfig.get_platform().endswith("x86_64"):
    WIDTHS["portable"] = ["-O1", "-fno-unroll-loops"]  # here it serves only very old processors
    WIDTHS["avx2"] = ["-mavx2", "-mbmi2", "-mtune=skylake"]
    WIDTHS["avx512"] = ["-mavx512f", "-mavx512dq", "-mavx512vl", "-mavx512bw", "-mbmi2"]
    WIDTHS["avx512"].append("-mtune=skylake-avx512")

# A fused multiply-add rounds once where Numba rounds twice, which would change the results.
FLAGS = ["-O3", "-g0", "-ffp-contract=off", "-fno-strict-aliasing", "-fno-wrapv"]
FLAGS += ["-Wno-unused-function"]  # each module declares every struct, and uses only some
COMPILER = os.environ.get("CC", sysconfig.get_config_var("CC") or "")
if sys.platform == "linux" and "gcc" in COMPILER:
    # These two passes keep so many addresses alive that a trajectory's step takes a fifth longer.
    FLAGS += ["-fno-tree-pre", "-fno-tree-slsr"]
CHECKED = os.environ.get("FASTQL_BOUNDSCHECK") == "1"
if CHECKED:  # such a build is only for tests, and at full optimisation it takes minutes
    FLAGS += ["-DFASTQL_BOUNDSCHECK", "-O1", "-fno-unroll-loops"]
FOLDER = Path("build/checked" if CHECKED else "build/cython")


class Build(build_ext):
    """Translates and compiles each module, unless `FOLDER` has it from an earlier build."""

    def build_extensions(self):
        self.parallel = True
        FOLDER.mkdir(parents=True, exist_ok=True)
        super().build_extensions()

    def build_extension(self, extension):
        name = extension.name.rpartition(".")[2]
        source = translate(KERNELS, vectors=name != "_scalar")
        made_by = extension.extra_compile_args, COMPILER, os.environ.get("CFLAGS"), sys.version
        headers = [file.read_bytes() for file in sorted(Path("csrc").glob("primitives.*"))]
        digest = hashlib.sha256(repr((source, headers, made_by, Cython.__version__)).encode())
        target = Path(self.get_ext_fullpath(extension.name))
        kept = FOLDER / f"{digest.hexdigest()[:16]}-{target.name}"
        target.unlink(missing_ok=True)
        if kept.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(kept, target)
            return
        pyx = FOLDER / f"{name}.pyx"
        pyx.write_text(source, encoding="utf-8")
        # Cython runs in a process of its own, so that several modules are translated at once.
        command = "-m", "cython", "-I", "csrc", "--module-name", extension.name, pyx
        subprocess.run([sys.executable, *command], check=True)
        extension.sources = [pyx.with_suffix(".c").as_posix()]
        super().build_extension(extension)
        for stale in FOLDER.glob(f"*-{target.name}"):
            stale.unlink()
        shutil.copy(target, kept)


extensions = [
    Extension(
        f"fastql.kernels._{name}",
        sources=[],
        include_dirs=["csrc"],
        extra_compile_args=FLAGS + flags,
        optional=True,  # without a compiler, Numba serves
    )
    for name, flags in [("scalar", ["-funroll-loops"]), *reversed(WIDTHS.items())]
]
setup(ext_modules=extensions, cmdclass={"build_ext": Build})
