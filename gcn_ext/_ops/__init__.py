"""The differentiable operations, from the public functions down to the back ends."""
