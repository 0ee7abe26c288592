"""The only package that hands raw pointers to the kernels. It checks every buffer first."""

import torch  # before the extension, so that both use one OpenMP pool

from .. import _C
from .backend import Backend, Csr, Matrix
from .buffers import check_features, sum_type
from .cpu import CpuBackend
from .cuda import CudaBackend, Runtime

__all__ = ["Backend", "Csr", "Matrix", "backend_for", "check_features", "sum_type", "usable_device"]

BACKENDS: dict[str, Backend] = {"cpu": CpuBackend()}
if _C.cuda is not None:
    BACKENDS["cuda"] = CudaBackend(_C.cuda, Runtime())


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
        backend_for(device)
    except RuntimeError as error:
        raise ValueError(f"cannot use the device {str(name)!r}: {error}") from None
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ValueError(f"cannot use {device}: torch sees {torch.cuda.device_count()} GPUs")
    return torch.empty(0, device=device).device
