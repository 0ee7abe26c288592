"""The training loop, and what it reaches on real data."""

import copy
import statistics

import pytest
import torch
from helpers import close
from torch.nn.functional import cross_entropy

from gcn_ext import GCN, reference
from gcn_ext.training import TrainedModel, accuracy, fit, fit_unsupervised, load_dataset


@pytest.fixture(scope="module")
def club():
    return load_dataset()


@pytest.fixture(scope="module")
def cora(data):
    return load_dataset(data / "graphs/cora.npz")


def test_it_is_the_papers_recipe_on_dense_matrices(club, real_device):
    data, model = club.to(real_device), GCN(34, 16, 2, dropout=0).double()
    first, second = (p.detach().clone().requires_grad_() for p in model.parameters())
    x = data.x.double()
    history = fit(model.to(real_device), x, data.graph, data.y, data.train, epochs=15)

    a = reference.gcn_aggregate(
        club.graph.edge_index, torch.eye(34).double(), club.graph.edge_weight
    )
    groups = [{"params": [first], "weight_decay": 5e-4}, {"params": [second]}]
    optimiser = torch.optim.Adam(groups, lr=0.01)
    for recorded in history.loss:
        optimiser.zero_grad()
        loss = cross_entropy((a @ (a @ first.T).relu() @ second.T)[club.train], club.y[club.train])
        assert recorded == pytest.approx(loss.item())
        loss.backward()
        optimiser.step()
    assert len(history.loss) == 15
    for ours, theirs in zip(model.parameters(), (first, second), strict=True):
        close(ours, theirs, torch.float32)


def test_the_papers_rule_stops_when_the_validation_loss_passes_the_mean_of_ten(club):
    y, model = club.y.clone(), GCN(34, 16, 2, dropout=0)
    y[club.val[:2]] = 1 - y[club.val[:2]]
    given = club.x, club.graph, y, club.train, club.val
    losses = fit(copy.deepcopy(model), *given, stopping="paper", patience=0).val_loss
    stop = next(i for i in range(11, 200) if losses[i] > statistics.mean(losses[i - 10 : i]))
    assert fit(model, *given, stopping="paper").val_loss == losses[: stop + 1]


@pytest.mark.parametrize("batch_size", [None, 16])
def test_unsupervised_embeddings_separate_the_club(club, real_device, batch_size):
    data, encoder = club.to(real_device), GCN(34, 16, 8, dropout=0).to(real_device)
    history = fit_unsupervised(encoder, data.x, data.graph, epochs=60, batch_size=batch_size)
    assert statistics.mean(history.loss[-10:]) < history.loss[0] - 0.05
    predicted = TrainedModel(encoder, data, unsupervised=True).predict(data).argmax(1)
    assert (predicted == data.y).sum() >= 30


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"train": torch.tensor([34])}, IndexError, "train holds 34"),
        ({"train": torch.tensor([], dtype=torch.int64)}, ValueError, "no labelled nodes"),
        ({"y": torch.full((34,), -1)}, ValueError, "has no label"),
        ({"y": torch.full((34,), 2)}, ValueError, "class 2"),
        ({"y": torch.zeros(34)}, ValueError, "one integer"),
        ({"x": torch.full((34, 34), torch.nan)}, ValueError, "loss is nan in epoch 1"),
        ({"graph": torch.tensor([[0], [1]])}, TypeError, "Graph.from_edge_index"),
        ({"lr": -1}, ValueError, "lr is -1"),
        ({"batch_size": 4, "fanout": [3]}, ValueError, "sees 2 hops"),
        ({"batch_size": 4, "laplacian": 1}, ValueError, "whole graph"),
    ],
)
def test_bad_arguments(club, change, error, message):
    given = {"x": club.x, "graph": club.graph, "y": club.y, "train": club.train}
    with pytest.raises(error, match=message):
        fit(GCN(34, 4, 2), **given | change)


def mean_accuracy(seen, whole, runs, propagation="renormalized", **options):
    scores = []
    for seed in range(runs):
        torch.manual_seed(seed)
        model = GCN(1433, 16, 7, propagation=propagation)
        fit(model, seen.x, seen.graph, seen.y, seen.train, seen.val, **options)
        scores.append(accuracy(model, whole.x, whole.graph, whole.y, whole.test))
    return 100 * statistics.mean(scores)


def test_cora(cora):
    assert mean_accuracy(cora, cora, 10) >= 81.0


def test_cora_in_sampled_batches(cora):
    assert mean_accuracy(cora, cora, 1, batch_size=140, epochs=150) >= 79.0


def test_cora_with_the_test_nodes_unseen(data, cora):
    seen = load_dataset(data / "graphs/cora.npz", without_test=True)
    assert seen.graph.num_nodes == 1708
    assert mean_accuracy(seen, cora, 3, "mean") >= 77.5
