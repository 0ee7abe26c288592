"""The CUDA back end on CPU tensors: the product's kernels, launches and glue, with a stand-in for
the device underneath."""

import functools
import importlib.util
import os
from types import SimpleNamespace

from gcn_ext._native.cuda import CudaBackend, Runtime

from .build import build


class EmulatedRuntime(Runtime):
    """Work is done at once, so streams are only names, and what is asked of them is logged."""

    def __init__(self):
        self.current_stream, self.capturing, self.log = 0, False, []

    @staticmethod
    def properties(device):
        return SimpleNamespace(total_memory=16 << 30, L2_cache_size=50 << 20)

    def stream(self, device):
        return self.current_stream

    def is_capturing(self, device):
        return self.capturing

    def launch(self, kernel, device, *arguments):
        kernel(*arguments, 3, self.current_stream)

    def finish(self, device):
        self.log.append(("finish", self.current_stream))

    def record(self, device):
        return ("event", self.current_stream)

    def adopt(self, device, tensors, ready):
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
    return CudaBackend(kernels(), EmulatedRuntime())
