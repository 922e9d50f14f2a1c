"""Builds the Cython back end. Everything else is declared in pyproject.toml."""

import os
import sys
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

sys.path.insert(0, "csrc")
from translate import translate

# One module for each vector width; fastql.kernels picks among them at run time.
VARIANTS = {"portable": []}
if sysconfig.get_platform().endswith("x86_64"):
    # Here it serves only very old processors, and unrolling adds much to its time to build.
    VARIANTS["portable"] = ["-fno-unroll-loops"]
    VARIANTS["avx2"] = ["-mavx2", "-mbmi2"]
    VARIANTS["avx512"] = ["-mavx512f", "-mavx512dq", "-mavx512vl", "-mavx512bw", "-mbmi2"]
    VARIANTS["avx512"].append("-mtune=skylake-avx512")

# A fused multiply-add rounds once where Numba rounds twice, which would change the results.
FLAGS = ["-O3", "-g0", "-ffp-contract=off", "-fno-strict-aliasing", "-fno-wrapv", "-funroll-loops"]
# These two passes keep so many addresses alive that a trajectory's step takes a fifth longer.
if sys.platform == "linux" and "gcc" in os.environ.get("CC", sysconfig.get_config_var("CC")):
    FLAGS += ["-fno-tree-pre", "-fno-tree-slsr"]
CHECKED = os.environ.get("FASTQL_BOUNDSCHECK") == "1"
if CHECKED:  # such a build is only for tests, and at full optimisation it takes minutes
    FLAGS += ["-O1", "-fno-unroll-loops"]

kernels = Path("fastql/kernels")
source = translate([*sorted(kernels.glob("*structs.py")), *sorted(kernels.glob("loops/*.py"))])
folder = Path("build/checked" if CHECKED else "build/cython")
folder.mkdir(parents=True, exist_ok=True)

extensions = []
for name, flags in VARIANTS.items():
    pyx = folder / f"_{name}.pyx"
    pyx.write_text(source, encoding="utf-8")
    extensions.append(
        Extension(
            f"fastql.kernels._{name}",
            [pyx.as_posix()],
            include_dirs=["csrc"],
            define_macros=[("FASTQL_BOUNDSCHECK", "1")] if CHECKED else [],
            extra_compile_args=FLAGS + flags,
        )
    )

extensions = cythonize(extensions, include_path=["csrc"], quiet=True)
for extension in extensions:
    extension.optional = True  # without a compiler Numba serves; cythonize() drops this flag

setup(ext_modules=extensions, options={"build_ext": {"parallel": len(extensions)}})
