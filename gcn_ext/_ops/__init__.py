"""The differentiable operations, from the public functions down to the back ends."""

# Each file registers its ops.
from . import (  # noqa: F401
    attention,
    dropout,
    linear,
    messages,
    relations,
    spmm,
    statistics,
    winners,
)
