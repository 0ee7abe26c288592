"""Streams, captures and failures, as far as the emulation can show them."""

import pytest
import torch
from emulation import kernels
from helpers import close, hub_edges, random_edges

from gcn_ext import Graph, _native, gcn_aggregate, reference, sddmm, spmm

pytestmark = [pytest.mark.emulated, pytest.mark.parametrize("device", ["emulated"], indirect=True)]


@pytest.fixture
def runtime(device):
    return _native.backend_for(device).runtime


def test_launches_go_to_the_given_device_and_stream(runtime):
    edges, x = random_edges(9, 30), torch.randn(9, 4)
    for stream, call in [(64, lambda: spmm(edges, x)), (128, lambda: sddmm(edges, x, x))]:
        runtime.current_stream = stream
        call()
        assert (kernels().settings.device, kernels().settings.stream) == (3, stream)


@pytest.mark.parametrize(("hub", "launches"), [(0, 1), (200, 1), (2000, 2)])
def test_only_the_longest_rows_need_a_second_launch(runtime, hub, launches):
    graph, before = Graph.from_edge_index(hub_edges(50, [hub]), 50), kernels().settings.launches
    gcn_aggregate(graph, torch.randn(50, 16))
    assert kernels().settings.launches - before == launches


def test_a_failed_launch_raises(runtime, monkeypatch):
    monkeypatch.setattr(kernels().settings, "fail", True)
    with pytest.raises(RuntimeError, match="CUDA error: no kernel image"):
        spmm(random_edges(9, 30), torch.randn(9, 4))


def test_another_stream_waits_once_for_everything_that_it_reads(runtime, monkeypatch):
    edges = hub_edges(50, [2000])
    graph = Graph.from_edge_index(edges, 50, torch.rand(edges.shape[1]))
    x = torch.randn(50, 4)
    gcn_aggregate(graph, x)
    runtime.log.clear()
    runtime.current_stream, read = 64, []
    monkeypatch.setattr(
        runtime, "launch", lambda _, device, *a: read.extend([*a[0][2:], a[7][1], a[7][3]])
    )
    gcn_aggregate(graph, x)
    assert {tensor.data_ptr() for entry in runtime.log for tensor in entry[3]} >= set(read)
    assert ("event", 0) in [entry[2] for entry in runtime.log]
    runtime.log.clear()
    gcn_aggregate(graph, x)
    assert runtime.log == []


def test_nothing_is_kept_or_awaited_during_a_capture(runtime):
    edges, x = random_edges(9, 30), torch.randn(9, 4)
    graph = Graph.from_edge_index(edges, 9)
    runtime.log.clear()
    runtime.current_stream, runtime.capturing = 64, True
    close(gcn_aggregate(graph, x), reference.gcn_aggregate(edges, x))
    assert graph._adjacency.constants.kept == {}
    assert runtime.log == []


def test_capturing_a_plain_edge_index(runtime):
    edges, x = random_edges(9, 30), torch.randn(9, 4)
    spmm(edges, x)
    runtime.capturing = True
    with pytest.warns(UserWarning, match="even if edge_index is changed"):
        spmm(edges, x)
    with pytest.raises(RuntimeError, match="Graph before the capture"):
        spmm(edges.flip(0), x)
