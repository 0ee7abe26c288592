"""The back ends: each device's kernels, and how it prepares a graph for them."""

import torch  # before the extension, so that both use one OpenMP pool

from .. import _C
from .backend import Backend
from .cpu import CpuBackend
from .cuda import CudaBackend

BACKENDS: dict[str, Backend] = {"cpu": CpuBackend()}
if _C.cuda is not None:
    BACKENDS["cuda"] = CudaBackend(_C.cuda)


def backend_for(device: torch.device) -> Backend:
    if device.type in BACKENDS:
        return BACKENDS[device.type]
    if device.type == "cuda":
        raise RuntimeError(
            f"got a tensor on {device}, but gcn_ext was built without CUDA. Put nvcc on PATH and "
            "rebuild: GCN_EXT_CUDA=1 pip install --force-reinstall --no-deps --no-cache-dir ."
        )
    raise RuntimeError(f"gcn_ext has no kernels for {device}; move the tensors to cpu or cuda")


def usable_device(name: torch.device | str) -> torch.device:
    """The device that a user named, if the kernels can run on it."""
    try:
        device = torch.device(name)
        backend = backend_for(device)
        if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
            raise ValueError(f"cannot use {device}: torch sees {torch.cuda.device_count()} GPUs")
        device = torch.empty(0, device=device).device
        backend.memory(device)  # which finds a driver that is too old
    except RuntimeError as error:
        raise ValueError(f"cannot use the device {str(name)!r}: {error}") from None
    return device
