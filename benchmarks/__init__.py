"""Side-by-side timings against the fastest peers. Run them with `python -m benchmarks`.

A module of this package that defines `BENCHMARKS` or `STUDIES` (see `harness`) is a group, and is found automatically.
"""

import os

# These variables pin OpenBLAS to an older CPU, which slows the peers. They must be unset before numpy is imported.
for _variable in "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE":
    os.environ.pop(_variable, None)
