"""Progress reporting and cancellation inside a long-running kernel."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


@intrinsic
def poll_cancellation(typing_context: Any, signals: Any, progress_fraction: Any) -> Any:
    """Write `progress_fraction` to signals[1], and return whether signals[0] is set.

    The accesses are atomic, so that the optimizer cannot hoist the load out of a loop.
    """

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        flag = context.make_array(signals)(context, builder, values[0]).data
        builder.store_atomic(values[1], builder.gep(flag, [cgutils.intp_t(1)]), "monotonic", 8)
        return builder.fcmp_ordered("!=", builder.load_atomic(flag, "monotonic", 8), values[1].type(0))

    return types.boolean(signals, types.float64), lower
