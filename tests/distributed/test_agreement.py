"""When ranks make different calls, or one stops, the others raise and name the call."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from helpers import awkward_edges, close
from ranks import on_ranks
from torch.nn.parallel import DistributedDataParallel

from gcn_ext import GCN, GATConv, gcn_aggregate, reference, sddmm, spmm
from gcn_ext.distributed import DistributedGraph, mean_loss

# One call for each way in which gradients are exchanged, under the name that errors give it.
CALLS = {
    "gcn_aggregate": lambda graph, x: gcn_aggregate(graph, x),
    "spmm": lambda graph, x: spmm(graph, x, reduce="max"),
    "sddmm": lambda graph, x: sddmm(graph, x, x),
    "GATConv": lambda graph, x: GATConv(4, 2)(x, graph),
}


def problem(rank, size, group=None):
    edges, x = awkward_edges(), torch.randn(23, 4)
    graph = DistributedGraph.from_local_edges(edges[:, rank::size], 23, group=group)
    return edges, x, graph, x[graph.nodes].requires_grad_()


def opposite_orders(bad, name, graph, x):
    outs = [CALLS[name](graph, x) for _ in range(2)]
    with pytest.raises(ValueError, match=f"same order.* backward pass of {name} and has exchange"):
        outs[bad].sum().backward()


def skipped(bad, name, graph, x):
    out = CALLS[name](graph, x)
    with pytest.raises(
        ValueError,
        match=f"pass of {name} and .* rank 1 is in gcn_aggregate|"
        f"rank 1 is in gcn_aggregate .* pass of {name}",
    ):
        gcn_aggregate(graph, x) if bad else out.sum().backward()


def create_graph(bad, name, graph, x):
    out = CALLS[name](graph, x)
    with pytest.raises(RuntimeError, match=f"pass of {name} has no second derivatives"):
        torch.autograd.grad(out.sum(), x, create_graph=bad)


def another_graph(bad, name, graph, x):
    twin = DistributedGraph.from_local_edges(torch.tensor([[0], [22]]), 23)
    outs = CALLS[name](graph, x), CALLS[name](twin, torch.ones(len(twin.nodes), 4).requires_grad_())
    with pytest.raises(ValueError, match="same order"):
        outs[bad].sum().backward()


def parting(rank, size, case):
    edges, whole, graph, x = problem(rank, size)
    for name in CALLS:
        case(rank == 1, name, graph, x)
    # The group and the graph are still good.
    expected = reference.gcn_aggregate(edges, whole.requires_grad_()).square().sum()
    found = torch.autograd.grad(gcn_aggregate(graph, x).square().sum(), x)[0]
    close(found, torch.autograd.grad(expected, whole)[0][graph.nodes])


@pytest.mark.parametrize("case", [opposite_orders, skipped, create_graph, another_graph])
def test_backward_passes_that_differ_raise_on_every_rank(case):
    on_ranks(3, parting, case)


def without_tags(rank, size):
    """As under NCCL, which pairs the messages between two ranks by their order alone."""
    *_, graph, x = problem(rank, size)
    send, receive = dist.ProcessGroup.send, dist.ProcessGroup.recv
    with (
        mock.patch.object(dist.ProcessGroup, "send", lambda *given: send(*given[:3], 0)),
        mock.patch.object(dist.ProcessGroup, "recv", lambda *given: receive(*given[:3], 0)),
    ):
        message = torch.tensor([7, 8, 9]) * (rank == 0)
        sending = dist.isend(message, 1) if rank == 0 else None
        with pytest.raises(ValueError, match="same order"):
            (gcn_aggregate if rank else spmm)(graph, x)
        sending.wait() if sending else dist.recv(message, 0)
    assert message.tolist() == [7, 8, 9]


def test_the_programs_own_messages_are_never_taken_for_the_checks():
    on_ranks(2, without_tags)


def changed_in_place(rank, size):
    *_, graph, x = problem(rank, size)
    out = gcn_aggregate(graph, x, activation="relu")
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        (out.mul_(2) if rank == 1 else out).sum().backward()


def test_a_saved_tensor_that_one_rank_has_changed():
    on_ranks(3, changed_in_place)


def unlabelled(rank, size):
    *_, graph, x = problem(rank, size)
    for learned in (False, True):
        losses = gcn_aggregate(graph, x)[:, 0] * 0 + 3
        loss = mean_loss(torch.zeros(0, requires_grad=learned) if rank == 1 else losses)
        assert loss == 3
        with pytest.raises(ValueError, match="pass the model's own empty losses"):
            loss.backward()
    with pytest.raises(ValueError, match="pass of mean_loss and has create_graph=True"):
        torch.autograd.grad(mean_loss(x), x, create_graph=rank == 1)
    leaf = torch.ones(rank, requires_grad=True)
    mean_loss(leaf).backward()
    assert leaf.grad.tolist() == pytest.approx([1 / 3] * rank)


def test_losses_that_do_not_come_from_the_model():
    on_ranks(3, unlabelled)


def skipped_under_ddp(rank, size):
    *_, graph, x = problem(rank, size)
    # This backward pass exchanges no rows, so its only collective is the wrapper's.
    model = DistributedDataParallel(GCN(4, 8, 8, num_layers=1))
    loss = mean_loss(model(x.detach(), graph))
    with pytest.raises(ValueError, match=r"pass of mean_loss .* rank 1 is in GCN and"):
        model(x.detach(), graph) if rank == 1 else loss.backward()


def test_a_skipped_step_under_ddp():
    on_ranks(2, skipped_under_ddp)


TIMEOUT = 4
WAITS = {
    "DistributedGraph.from_local_edges": lambda g, x, out, group: problem(0, 1, group),
    "GCN": lambda g, x, out, group: GCN(4, 3, 2)(x, g),
    "the backward pass of spmm": lambda g, x, out, group: out.sum().backward(),
    "mean_loss": lambda g, x, out, group: mean_loss(x, group),
}


def absent(rank, size):
    # A timeout ends a group, so each call has its own, and they all wait at once.
    dist.barrier()
    jobs = {}
    for call in WAITS:
        group = dist.new_group(timeout=timedelta(seconds=TIMEOUT))
        *_, graph, x = problem(rank, size, group)
        jobs[call] = graph, x, spmm(graph, x), group
    start = time.monotonic()
    if rank != 1:
        with ThreadPoolExecutor(len(WAITS)) as pool:
            waits = {call: pool.submit(WAITS[call], *job) for call, job in jobs.items()}
        for call, wait in waits.items():
            with pytest.raises(RuntimeError, match=f"rank {rank} waited in {call}, but another"):
                wait.result()
        assert time.monotonic() - start < 2 * TIMEOUT
    dist.barrier()


def test_a_rank_that_never_arrives():
    on_ranks(3, absent)
