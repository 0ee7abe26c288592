"""What the files in stored/ were made with. Changing it would change what they are compared to."""

import torch

import gcn_ext

RULES = ("renormalized", "single-parameter", "first-order", "chebyshev", "mean")


def with_fixed_parameters(module):
    """These do not depend on torch's generator, which may differ between its releases."""
    with torch.no_grad():
        for place, (_, parameter) in enumerate(sorted(module.named_parameters())):
            parameter.copy_((torch.arange(parameter.numel()) + place).sin().view_as(parameter))
    return module.eval()


def batch_results(batch, x):
    """Each rule's output and the gradient of its features, as [rules, 2, nodes, features]."""
    layers = [
        gcn_ext.GCNConv(2, 2),
        gcn_ext.GCNConv(2, 2, improved=batch._adjacency.weight is not None),
        gcn_ext.GCNConv(2, 2, normalize=False),
        gcn_ext.SAGEConv(2, 2),
        gcn_ext.SAGEConv(2, 2, aggr="sum"),
        *(gcn_ext.GCN(2, 3, 2, propagation=rule) for rule in RULES),
    ]
    calls = [with_fixed_parameters(layer) for layer in layers]
    calls += [
        lambda x, graph, options=(scale, loops): gcn_ext.gcn_aggregate(
            graph, x, normalization=options[0], self_loops=options[1]
        )
        for scale in ("symmetric", "row")
        for loops in ("add", "missing", "none")
    ]
    rows = batch.select(x).requires_grad_()
    outputs = [call(rows, batch) for call in calls]
    gradients = [torch.autograd.grad(out.sin().sum(), rows)[0] for out in outputs]
    return torch.stack([torch.stack(outputs), torch.stack(gradients)], 1).detach()
