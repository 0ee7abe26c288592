"""The CUDA back end on CPU tensors: the product's kernels, launches and glue, with a stand-in for
the device underneath."""

import functools
import importlib.util
import os

from gcn_ext._native.card import Card
from gcn_ext._native.cuda import CudaBackend

from .build import build


class EmulatedCard(Card):
    """Work is done at once, so streams are only names, and what is asked of them is logged."""

    def __init__(self, device):
        self.index, self.memory, self.l2_bytes = 3, 16 << 30, 50 << 20
        self.current_device, self.current_stream, self.log = 3, 0, []
        self.capturing = self.warming_up = False

    def stream(self, index):
        return self.current_stream

    def enter(self, index):
        previous, self.current_device = self.current_device, index
        return previous

    leave = enter

    def is_capturing(self):
        return self.capturing

    def is_warming_up(self):
        return self.warming_up

    def record(self):
        return ("event", self.current_stream)

    def adopt(self, tensors, ready):
        self.log.append(("adopt", self.current_stream, ready, tensors))


@functools.cache
def kernels():
    path = os.environ.get("GCN_EXT_EMULATED_MODULE") or build(sanitized=False)
    spec = importlib.util.spec_from_file_location("emulated_cuda", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.settings.reverse = os.environ.get("GCN_EXT_EMULATED_ORDER") == "reverse"
    return module


def emulated_backend():
    return CudaBackend(kernels(), EmulatedCard)
