"""The differentiable operations, from the public functions down to the back ends."""

# Each file registers its ops.
from . import attention, dropout, linear, messages, relations, spmm  # noqa: F401
