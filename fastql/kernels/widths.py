"""The widths of vector that kernels are compiled for, and the limit that FASTQL_VECTORS sets."""

import os

# The 64-bit lanes of each width, widest first. "portable" is SSE2 on x86-64, and NEON on ARM.
LANES_OF = {"avx512": 8, "avx2": 4, "portable": 2}

LIMIT = os.environ.get("FASTQL_VECTORS") or "avx512"
if LIMIT not in LANES_OF:
    raise ValueError(f"FASTQL_VECTORS is {LIMIT!r}; choose one of {', '.join(LANES_OF)}")


def up_to(widest: str) -> list[str]:
    """The widths that a processor with this widest one may use, widest first."""
    most = min(LANES_OF[widest], LANES_OF[LIMIT])
    return [width for width, lanes in LANES_OF.items() if lanes <= most]
