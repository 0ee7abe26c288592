"""The loaders' sampler inside PyG's data modules for Lightning."""

import pytest
import torch
from helpers import random_edges

pytest.importorskip("torch_geometric")
pytest.importorskip("pytorch_lightning")

import pytorch_lightning as lightning
from torch_geometric.data import Data, HeteroData
from torch_geometric.data.lightning import LightningLinkData, LightningNodeData
from torch_geometric.nn import GraphSAGE

from gcn_ext.pyg import LinkNeighborLoader, NeighborLoader, accelerate

pytestmark = pytest.mark.filterwarnings("ignore:.*(many workers|pin_memory|LeafSpec)")


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model, self.trained, self.validated = accelerate(GraphSAGE(4, 4, 1)), [], []

    def training_step(self, batch):
        self.trained.append(batch)
        return self.model(batch.x, batch.edge_index)[: batch.batch_size].square().mean()

    def validation_step(self, batch):
        self.validated.append(batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def test_a_trainer_fits_on_nodes_and_validates_with_other_options():
    data = Data(torch.randn(40, 4), random_edges(40, 400), time=torch.randint(9, (40,)))
    data.train_mask, data.val_mask = torch.arange(40) < 30, torch.arange(40) >= 30
    module = LightningNodeData(
        data,
        node_sampler=NeighborLoader(data, [2], time_attr="time").node_sampler,
        batch_size=10,
        eval_loader_kwargs={"num_neighbors": [-1], "subgraph_type": "directional"},
    )
    model = Recorder()
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    lightning.Trainer(accelerator="cpu", max_epochs=1, **quiet).fit(model, module)
    assert sorted(torch.cat([batch.input_id for batch in model.trained]).tolist()) == [*range(30)]
    for batch in model.trained:
        assert batch.edge_index[1].bincount().max() == 2
        assert (batch.time <= batch.time[batch.batch]).all()
    source, target = data.edge_index
    past = (target >= 30) & (data.time[source] <= data.time[target])
    assert sorted(model.validated[-1].e_id.tolist()) == past.nonzero().flatten().tolist()


def test_links_with_times():
    data, kind = HeteroData(user={"num_nodes": 9}, item={"num_nodes": 6}), ("user", "buys", "item")
    links, times = random_edges((9, 6), 50), torch.randperm(50)
    data[kind].edge_index, data[kind].time = links, times
    loader = LinkNeighborLoader(data, [-1], kind, edge_label_time=times, time_attr="time")
    module = LightningLinkData(
        data,
        input_train_edges=(kind, links),
        input_train_time=times - 1,
        input_val_edges=(kind, links),
        link_sampler=loader.link_sampler,
        batch_size=50,
    )
    (batch,) = module.train_dataloader()
    earlier = (links[1] == links[1, :, None]) & (times < times[:, None])
    counts = batch[kind].edge_index[1].bincount(minlength=50)
    assert torch.equal(counts, earlier.sum(1)[batch[kind].input_id])
    with pytest.raises(ValueError, match="needs an edge_label_time"):
        next(iter(module.val_dataloader()))
