"""The CUDA back end. Building a graph waits for the device; a call never does."""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from . import policy
from .backend import Backend, Csr, Matrix, edge_addresses
from .buffers import DTYPE_CODES, address, sum_type
from .plan import Plan, make_plan


class Runtime:
    """What the back end asks of torch.cuda. The emulation in the tests replaces it."""

    @staticmethod
    @cache
    def properties(device: torch.device) -> Any:
        return torch.cuda.get_device_properties(device)

    def stream(self, device: torch.device) -> int:
        return torch._C._cuda_getCurrentRawStream(device.index)

    def is_capturing(self, device: torch.device) -> bool:
        if torch._C._cuda_getDevice() == device.index:
            return torch._C._cuda_isCurrentStreamCapturing()
        with torch.cuda.device(device):
            return torch._C._cuda_isCurrentStreamCapturing()

    def launch(self, kernel: Any, device: torch.device, *arguments: Any) -> None:
        # The kernel makes `device` current; torch's guard puts the previous one back.
        if torch._C._cuda_getDevice() == device.index:
            kernel(*arguments, device.index, self.stream(device))
        else:
            with torch.cuda.device(device):
                kernel(*arguments, device.index, self.stream(device))

    def finish(self, device: torch.device) -> None:
        torch.cuda.current_stream(device).synchronize()

    def record(self, device: torch.device) -> Any:
        return torch.cuda.current_stream(device).record_event()

    def adopt(self, device: torch.device, tensors: list[Tensor], ready: Any) -> None:
        """Makes the current stream wait for `ready`, and the allocator wait for the stream."""
        stream = torch.cuda.current_stream(device)
        if ready is not None:
            stream.wait_event(ready)
        for tensor in tensors:
            tensor.record_stream(stream)


class _Shared:
    """Tensors that outlive a call, and the streams on which they are safe to read."""

    __slots__ = ("ready", "streams", "tensors")

    def __init__(self, tensors: list[Tensor | None], stream: int, ready: Any) -> None:
        self.tensors = [tensor for tensor in tensors if tensor is not None]
        self.streams, self.ready = {stream}, ready


class CudaBackend(Backend):
    asynchronous = True

    def __init__(self, kernels: Any, runtime: Runtime) -> None:
        self.kernels, self.runtime = kernels, runtime

    def memory(self, device: torch.device) -> int:
        return self.runtime.properties(device).total_memory

    def narrow(self, indices: Tensor, limit: int, owned: Tensor) -> bool:
        owned.copy_(indices)
        return not ((indices < 0) | (indices >= limit)).any()

    def same(self, indices: Tensor, owned: Tensor) -> bool:
        return indices.shape == owned.shape and bool((indices == owned).all())

    def compress(self, row: Tensor, col: Tensor, rows: int, columns: int) -> Csr:
        order = None
        if not (row[1:] >= row[:-1]).all():
            row, order = row.sort(stable=True)
            col, order = col[order], order.int()
        bounds = torch.arange(rows + 1, dtype=torch.int32, device=row.device)
        rowptr = torch.searchsorted(row, bounds, out_int32=True)
        csr = Csr(rows, columns, rowptr, col, presorted=order is None, order=order)
        self._plan(
            csr, self._launch_for((col.shape[0], rows, columns), rowptr.new_empty((0, 4))).chunk
        )
        return csr

    def order(self, csr: Csr, row: Tensor) -> Tensor:
        assert csr.order is not None
        return csr.order

    def is_capturing(self, device: torch.device) -> bool:
        return self.runtime.is_capturing(device)

    def share(self, tensors: list[Tensor | None], device: torch.device, wait: bool) -> _Shared:
        if wait:
            self.runtime.finish(device)
        ready = None if wait else self.runtime.record(device)
        return _Shared(tensors, self.runtime.stream(device), ready)

    def borrow(self, shared: _Shared, device: torch.device) -> None:
        stream = self.runtime.stream(device)
        # A capture cannot wait for outside work, and torch synchronises before it begins one.
        if stream not in shared.streams and not self.runtime.is_capturing(device):
            self.runtime.adopt(device, shared.tensors, shared.ready)
            shared.streams.add(stream)

    def _plan(self, csr: Csr, chunk: int) -> Plan:
        if csr.plan is None or csr.plan.chunk != chunk:  # only a sweep changes it
            csr.plan = make_plan(csr.rowptr, chunk, self.kernels.team)
        return csr.plan

    def _launch_for(self, sizes: tuple[int, int, int], *features: Tensor) -> policy.Launch:
        """`sizes` are nonzeros, rows and columns."""
        width, itemsize = features[0].shape[1], features[0].element_size()
        offsets = 16 | width * itemsize
        for x in features:
            offsets |= x.data_ptr() | x.stride(0) * itemsize
        l2_bytes = self.runtime.properties(features[0].device).L2_cache_size
        alignment = offsets & -offsets
        return policy.active(policy.Problem(*sizes, width, itemsize, alignment, l2_bytes))

    def aggregate_into(
        self, matrix: Matrix, x: Tensor, bias: Tensor | None, relu: bool, out: Tensor
    ) -> Tensor:
        csr, width = matrix.csr, x.shape[1]
        vector, lanes, unroll, chunk = self._launch_for(
            (csr.col.shape[0], csr.rows, csr.columns), x
        )
        _, segments, hubs, slots = self._plan(csr, chunk)
        scratch = x.new_empty((slots, width), dtype=matrix.dtype) if slots else None
        plan = (address(segments), segments.shape[0], address(hubs), hubs.shape[0])
        self.runtime.launch(
            self.kernels.aggregate,
            matrix.device,
            (DTYPE_CODES[x.dtype], *matrix.addresses),
            address(x),
            x.stride(0),
            width,
            address(bias),
            relu,
            address(out),
            (chunk, *plan, address(scratch)),
            vector,
            lanes,
            unroll,
        )
        return out

    def _sddmm(self, edges: Tensor, a: Tensor, b: Tensor) -> Tensor:
        out = a.new_empty(edges.shape[1], dtype=sum_type(a.dtype))
        # An SDDMM walks whole rows, so no tile has to fit in L2.
        launch = self._launch_for((edges.shape[1], 0, 0), a, b)
        self.runtime.launch(
            self.kernels.sddmm,
            edges.device,
            edge_addresses(edges, a.dtype),
            address(a),
            a.stride(0),
            address(b),
            b.stride(0),
            a.shape[1],
            address(out),
            launch.vector,
            launch.lanes,
        )
        return out
