"""What torch.compile calls. Importing dynamo takes a second, so only compiled code imports this."""

from typing import Any

import torch
from torch import Tensor

from . import autograd


@torch.compiler.allow_in_graph
def aggregate(*arguments: Any) -> Tensor:
    return autograd.traced_aggregate(*arguments)


@torch.compiler.allow_in_graph
def sddmm(*arguments: Any) -> Tensor:
    return autograd.traced_sddmm(*arguments)
