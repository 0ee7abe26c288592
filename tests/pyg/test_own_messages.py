"""accelerate on layers that people write themselves."""

import copy
import pickle
import random

import pytest
import torch
import torch.nn.functional as F
from helpers import awkward_edges, close, random_edges
from pyg_helpers import converted, not_emulated, on_every_device, same_step, step
from torch.utils.checkpoint import checkpoint
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import softmax  # noqa: F401  (the messages use it)

import gcn_ext
from gcn_ext import reference
from gcn_ext._accelerate.edges import steps, values
from gcn_ext.pyg import _messages, accelerate, report

pytestmark = on_every_device

NODES, EDGES = 23, 96


class Layer(MessagePassing):
    """Its message is `source`, which exists in no file. w is [E], h is [E, 2] and e is [E, 6]."""

    def __init__(self, source, **options):
        super().__init__(**options)
        self.source, self.calls = source, 0
        self.lin, self.score = torch.nn.Linear(6, 6), torch.nn.Linear(12, 1)
        self.row, self.att = (
            torch.nn.Parameter(torch.randn(6)),
            torch.nn.Parameter(torch.randn(1, 2, 6)),
        )

    def forward(self, x, edge_index, w, h, e):
        # Copies, which a message may change.
        return self.propagate(edge_index, x=x * 1, w=w * 1, h=h * 1, e=e * 1)

    def message(self, x_i, x_j, w, h, e, index, size_i):
        self.calls += 1
        names = {
            "self": self,
            "x_i": x_i,
            "x_j": x_j,
            "w": w,
            "h": h,
            "e": e,
            "index": index,
            "size_i": size_i,
        }
        *lines, last = self.source.split("; ")
        exec("\n".join(lines), globals(), names)
        return eval(last, globals(), names)


def inputs(dtype=torch.float64, edges=EDGES):
    x, w, h, e = (
        torch.randn(shape).to(dtype).requires_grad_()
        for shape in ([NODES, 6], [edges], [edges, 2], [edges, 6])
    )
    return x, awkward_edges() if edges == EDGES else random_edges(NODES, edges), w, h, e


@pytest.fixture
def scores_by_node(monkeypatch):
    """As on a large graph."""
    monkeypatch.setattr(values, "WIDE", 0)


GAT = "a = softmax(F.leaky_relu({}, 0.2), index, None, size_i); a = F.dropout(a, 0.3); "
GAT += "(x_j.view(-1, 2, 3) * a.unsqueeze(-1)).flatten(1)"
ANY_REDUCTION = [
    "x_j",
    "w.view(-1, 1) * x_j",
    "x_j * w[:, None] * 3",
    "torch.mul(x_j, w.unsqueeze(1).expand_as(x_j).detach())",
    "-x_j / (1 + w.abs()).reshape(-1, 1)",
    "torch.einsum('e,ef->ef', w, x_j)",
    "(x_j.view(-1, 2, 3) * h[..., None]).view(-1, 6) * w.view(-1, 1)",
    "x_j * e",
    "x_j * self.row + 1",
    "F.relu(x_j + e)",
    "w.view(-1, 1) * (e + x_j).relu() * 2",
    "torch.relu(x_j + self.row - self.lin(e))",
    "x_j += e; F.relu(x_j, inplace=True); x_j * w.view(-1, 1)",
    "F.dropout(x_j, 0.5) * w.view(-1, 1)",
    "y = x_j.view(-1, 3, 2); y.mul_(w.view(-1, 1, 1)); x_j.clone()",
    "w.view(-1, 1) * self.lin(x_j).relu()",
    "x_j * w.view(-1, 1) if w.sum() > 0 else x_j",
    "y = x_j + e; e.zero_(); y.relu()",
    "y = x_j + e; e[0] = 5; y.relu()",
    "y = x_j + e; e.data.mul_(2); y.relu()",
    "y = x_j + e; e.detach().cpu().numpy()[:] = 0; y.relu()",
    "y = x_j + e; F.elu(e, inplace=True); y.relu()",
    "y = x_j + e; torch.ones(e.shape, out=e.detach(), dtype=e.dtype); y.relu()",
    GAT.format(
        "(torch.cat([x_i.view(-1, 2, 3), x_j.view(-1, 2, 3)], dim=-1) * self.att).sum(dim=-1)"
    ),
    GAT.format("(x_i * x_j).view(-1, 2, 3).sum(-1)"),
    GAT.format("(x_i * self.row).view(-1, 2, 3).sum(-1) + (x_j * self.row).view(-1, 2, 3).sum(-1)"),
    GAT.format("self.score(torch.cat([x_i, x_j], 1)).expand(-1, 2)"),
]
SUMS_ONLY = [
    "w.view(-1, 1) * x_j - x_j.relu()",
    "(x_j + e).relu() + 1e-3",
    "(x_j.view(-1, 2, 3) * h.unsqueeze(2)).mean(1)",
    "self.score(torch.cat([x_i, x_j - x_i], dim=-1)) * x_j",
]


@pytest.mark.usefixtures("scores_by_node")
@pytest.mark.parametrize("source", ANY_REDUCTION + SUMS_ONLY)
def test_a_message_that_is_one_of_our_ops(source, runs):
    for options in (
        {},
        {"aggr": "mean"},
        {"aggr": "max"},
        {"aggr": "min", "flow": "target_to_source"},
    ):
        ours, theirs = converted(Layer(source, **options).double())
        runs.clear()
        same_step(ours, theirs, *inputs())
        assert ours.calls == 1
        if source in ANY_REDUCTION or options.get("aggr") in (None, "mean"):
            assert report(ours) == {"": "accelerated"}
            assert {"aggregate", "reduce", "head_sums"} & set(runs)


@pytest.mark.usefixtures("scores_by_node")
@pytest.mark.parametrize("source", ANY_REDUCTION[1:3] + ANY_REDUCTION[-4:])
def test_no_row_is_gathered_for_it(source, monkeypatch):
    layer = accelerate(Layer(source).double())
    monkeypatch.setattr(steps.Gather, "__call__", lambda *_: pytest.fail("gathered"))
    step(layer, *inputs())
    assert report(layer) == {"": "accelerated"}


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, copied):
        return x * 1 if copied else x

    @staticmethod
    def backward(ctx, grad):
        return -grad, None


def scaled_without_gradient(x):
    with torch.no_grad():
        return x * 2


@torch.library.custom_op("gcn_ext_tests::doubled", mutates_args=())
def doubled(x: torch.Tensor) -> torch.Tensor:
    assert type(x) is torch.Tensor
    return x * 2


doubled.register_autograd(lambda ctx, grad: grad * 2)

OTHERS = {
    "x_j.tanh()": "for tanh",
    "x_j * x_j.tanh().sum(1, keepdim=True)": "for tanh",
    "x_j * x_j": "node features by each other",
    "x_j + e": "without a ReLU",
    "F.dropout(e.t().contiguous().t() + x_j, 0.5)": "needs each edge's features",
    "(x_j + e).clamp(min=0)": "for clamp",
    "(w.view(-1, 1) * x_j).relu()": "ReLU of a product",
    "self.lin(x_j - x_i).relu()": "its message",
    "d = x_i - x_j; d / (d.norm(dim=-1, keepdim=True) + 1e-8)": "for norm",
    "(x_j + 4e6) - (x_i + 4e6)": "both nodes",
    "x_j.data = F.normalize(x_j.data); x_j * w.view(-1, 1)": "its message",
    "x_j.grad_fn.register_prehook(lambda grads: (3 * grads[0],)); x_j * 2": "its message",
    "x_j - x_j.mean(0)": "rows of different edges",
    "x_j.flip(0)": "for flip",
    "x_i": "neighbours' features",
    "e": "neighbours' features",
    "x_j[:, :3] *= 2; x_j": "needs each edge's features",
    "x_j[0] = 1; x_j * w.view(-1, 1)": "needs each edge's features",
    "y = x_j * 2; x_j.t().zero_(); y + x_j": "needs each edge's features",
    "x_j.data.mul_(2); x_j": "its message",
    "x_j.detach() * w.view(-1, 1)": "needs each edge's features",
    "scaled_without_gradient(x_j) * w.view(-1, 1)": "needs each edge's features",
    "Reverse.apply(x_j, False)": "its message",
    "Reverse.apply(x_j, True) * w.view(-1, 1)": "needs each edge's features",
    "doubled(x_j)": "doubled",
    "x_j.register_hook(lambda grad: 3 * grad); x_j * w.view(-1, 1)": "its message",
    "x_j * float(x_j.detach().cpu().numpy().max())": "needs each edge's features",
    "x_j * x_j.tolist()[0][0] * len(repr(x_j) * 0 + 'a')": "its message",
    "x_j.unsqueeze_(1); x_j.tanh().squeeze(1)": "needs each edge's features",
    "checkpoint(torch.tanh, x_j * 2, use_reentrant=False)": "needs each edge's features",
    "checkpoint(torch.neg, x_j, use_reentrant=True).tanh()": "needs each edge's features",
}


@pytest.mark.parametrize("source", OTHERS)
def test_any_other_message_is_formed_for_each_edge(source):
    (ours, theirs), given = converted(Layer(source).double()), inputs()
    results = []
    for layer in (ours, theirs):
        torch.manual_seed(2)
        leaves = [t.detach().requires_grad_() if t.requires_grad else t for t in given]
        out = layer(*leaves)
        out.sin().sum().backward()
        results.append([out, torch.rand(1), *(t.grad for t in (*leaves, *layer.parameters()))])
    torch.testing.assert_close(*results, rtol=1e-11, atol=1e-11)
    assert ours.calls == 1
    assert report(ours)[""].startswith("accelerated in part: ")
    assert OTHERS[source] in report(ours)[""]


OPERANDS = ["w.view(-1, 1)", "w[:, None]", "e", "self.row", "2", "0.5", "x_j", "x_i", "{b}", "{b}"]
LINES = [
    *["{c} = {a} * {o}", "{c} = {o} * {a}", "{c} = {a} + {o}", "{c} = {o} - {a}"] * 2,
    "{c} = {a} / (2 + w.abs().view(-1, 1))",
    "{c} = {a}.relu()",
    "{c} = -{a}",
    "{c} = {a}.clone()",
    "{c} = {a}.view(-1, 3, 2).reshape(-1, 6)",
    "{c} = ({a}.view(-1, 2, 3) * h.unsqueeze(-1)).flatten(1)",
    "{c} = ({a}.view(-1, 3, 2) * h.unsqueeze(1)).flatten(1)",
    "{c} = ({a}.view(-1, 2, 3).sum(1, keepdim=True) * h.unsqueeze(-1)).view(-1, 6)",
    "{c} = {a} * ({b} * {a}).sum(-1, keepdim=True).tanh()",
    "{c} = {a} * self.score(torch.cat([{a}, {b}], -1)).sigmoid()",
    "{c} = self.lin({a})",
    "{c} = {a}.tanh()",
    "{c} = {a}.detach() + {b}",
    "{c} = {a}[:, [1, 0, 2, 3, 5, 4]]",
    "{c} = {a} if {b}.sum() > 0 else {b}",
    "{c} = F.dropout({a}, 0.3)",
    "{a} *= {o}",
    "{a} += {o}",
    "{a}.relu_()",
    "{a}.view(-1, 2, 3).mul_(h.unsqueeze(-1))",
    "{a}[:, 1:3] += 1",
    "{a}[2] = 0",
    "e.mul_(2)",
    "w[3] = 1",
]


def generated(seed):
    chance, names, lines = random.Random(seed), ["x_j"], []
    for turn in range(chance.randint(1, 5)):
        line, a, b = (
            chance.choice(LINES),
            names[-1] if chance.random() < 0.7 else chance.choice(names),
            chance.choice(names),
        )
        lines.append(line.format(a=a, b=b, c=f"y{turn}", o=chance.choice(OPERANDS).format(b=b)))
        names += [f"y{turn}"] * line.startswith("{c}")
    return "; ".join([*lines, names[-1]])


@pytest.mark.usefixtures("scores_by_node")
@pytest.mark.parametrize("first", range(0, 600, 150))
@not_emulated
def test_generated_messages(first, monkeypatch):
    monkeypatch.setattr(_messages, "PATIENCE", 10**6)
    fused, layers = (
        0,
        {aggr: converted(Layer("", aggr=aggr).double()) for aggr in ("sum", "mean", "max")},
    )
    for seed in range(first, first + 150):
        ours, theirs = layers[("sum", "mean", "max")[seed % 3]]
        ours.source = theirs.source = generated(seed)
        given = inputs(edges=6 if seed % 7 == 0 else EDGES)  # as many edges as features
        print(seed, ours.source)
        with (torch.no_grad, torch.inference_mode)[seed % 2]():
            same_step(ours, theirs, *given)
        try:
            step(theirs, *given)
        except RuntimeError:  # an edit in place has spoilt PyG's backward
            continue
        same_step(ours, theirs, *given)
        fused += report(ours) == {"": "accelerated"}
    assert fused > 30


@pytest.mark.parametrize("source", ["x_j * w", "x_j * w.view(1, -1)"])
def test_a_factor_is_per_feature_when_broadcasting_says_so(source):
    same_step(*converted(Layer(source).double()), *inputs(edges=6))


@pytest.mark.parametrize(
    "source",
    [
        "x_j * w.view(-1, 1)",
        "x_j * w[0]",
        "(x_j + e).relu()",
        "x_j * (w > 0).view(-1, 1)",
        "x_j * 2",
    ],
)
@pytest.mark.parametrize(
    ("of_x", "of_rest"),
    [
        (torch.bfloat16, torch.float32),
        (torch.float32, torch.float64),
        (torch.float64, torch.float32),
    ],
)
def test_types_are_promoted_as_in_torch(source, of_x, of_rest):
    (ours, theirs), (x, *rest) = converted(Layer(source)), inputs(of_rest)
    out, expected = ours(x.to(of_x), *rest), theirs(x.to(of_x), *rest)
    assert (out.dtype, report(ours)) == (expected.dtype, {"": "accelerated"})
    close(out, expected, torch.bfloat16)


def test_autocast_inside_and_around_a_message():
    (ours, theirs), given = converted(Layer("self.lin(x_j) * w.view(-1, 1)")), inputs(torch.float32)
    with torch.autocast(given[0].device.type, torch.bfloat16):
        torch.testing.assert_close(ours(*given), theirs(*given))


@pytest.mark.parametrize(
    "source",
    [
        "self.kept = x_j * 2; self.kept",
        "self.kept = x_j; x_j * 2",
        "self.kept = x_j; x_j * self.row",  # autograd holds it too
        "self.log.append(x_j * 2); self.log[0]",
        "self.log.append(self.lin(x_j)); self.log[0] * w.view(-1, 1)",
    ],
)
def test_a_kept_tensor_has_its_values_and_gradient(source):
    results, given = [], inputs()
    for layer in converted(Layer(source).double()):
        layer.log = []
        out = layer(*given)
        kept = layer.log[0] if layer.log else layer.kept
        results.append(
            [
                torch.autograd.grad(out.sin().sum(), kept)[0],
                pickle.loads(pickle.dumps(kept.detach())),
                kept + 0,
            ]
        )
    torch.testing.assert_close(*results)


def test_a_kept_tensor_does_not_follow_later_changes():
    class Keeps(MessagePassing):
        def forward(self, x, edge_index):
            return self.propagate(edge_index, x=x)

        def message(self, x_j):
            log.append(x_j)
            return x_j * 2

    log, x, edges = [], torch.randn(NODES, 6), awkward_edges()
    expected = x[edges[0]]
    accelerate(Keeps())(x, edges)
    x.zero_()
    assert torch.equal(log[0], expected)


@pytest.mark.parametrize("source", ["self.lin(x_j)", "x_j * self.row"])
def test_nan_in_a_node_without_edges_goes_nowhere(source):
    (ours, theirs), (x, *rest) = converted(Layer(source).double()), inputs()
    same_step(ours, theirs, x.detach().index_fill(0, torch.tensor(NODES - 1), torch.nan), *rest)
    assert report(ours) == {"": "accelerated"}


def test_sizes_that_only_pyg_knows():
    class OfTargets(MessagePassing):
        def forward(self, x, edge_index):
            return self.propagate(edge_index, x=x)

        def message(self, x_i):
            return x_i * 2

    edges, x, w = random_edges((12, 9), 40), torch.randn(9, 6), torch.rand(40)
    close(*(layer((None, x), edges) for layer in converted(OfTargets())))
    index = EdgeIndex(edges, sparse_size=(12, 9))
    same_step(*converted(Weighted(flow="target_to_source")), x, index, w)


def test_a_change_that_cannot_be_seen_coming_is_refused():
    edit = r"torch.jit.CompilationUnit('def edit(x): return x.mul_(2)\n').edit(e.detach())"
    layer = accelerate(Layer(f"y = x_j + e; {edit}; y.relu()").double())
    with pytest.raises(RuntimeError, match="clone that tensor"):
        layer(*inputs())


@pytest.mark.parametrize(
    "source",
    ["x_j * w", "x_j.view(-1, 5)", "x_j @ h", "x_j.sum(4)", "x_j.mul_(torch.ones(2, 1, 1))"],
)
def test_a_mistake_raises_as_in_pyg(source):
    errors = []
    for layer in converted(Layer(source).double()):
        with pytest.raises((RuntimeError, IndexError)) as error:
            layer(*inputs())
        errors.append(error.type)
    assert errors[0] is errors[1]


@pytest.mark.usefixtures("scores_by_node")
@pytest.mark.parametrize("source", [ANY_REDUCTION[10], ANY_REDUCTION[-3], "(x_j * e).tanh()"])
def test_inside_torchs_other_features(source):
    (ours, theirs), (x, *rest) = converted(Layer(source).double()), inputs()

    def features(layer):
        def call(x):
            torch.manual_seed(1)
            return layer(x, *rest).sin().sum()

        (grad,) = torch.autograd.grad(call(x), x, create_graph=True)
        yield torch.autograd.grad(grad.square().sum(), x)[0]
        yield torch.autograd.grad(checkpoint(call, x, use_reentrant=False), x)[0]
        yield torch.func.grad(call)(x)
        with torch.autograd.graph.save_on_cpu():
            yield torch.autograd.grad(call(x), x)[0]

    for a, b in zip(features(ours), features(theirs), strict=True):
        close(a, b)


class Weighted(MessagePassing):
    def forward(
        self, x: torch.Tensor, edge_index: torch.Tensor, norm: torch.Tensor
    ) -> torch.Tensor:
        return self.propagate(edge_index, x=x, norm=norm)

    def message(self, x_j: torch.Tensor, norm: torch.Tensor) -> torch.Tensor:
        return x_j * norm[:, None]


class Rectified(Weighted):
    def forward(
        self, x: torch.Tensor, edge_index: torch.Tensor, norm: torch.Tensor
    ) -> torch.Tensor:
        return self.propagate(edge_index, x=x, norm=norm)

    def message(self, x_j: torch.Tensor, norm: torch.Tensor) -> torch.Tensor:
        return norm.view(-1, 1) * F.relu(x_j)

    def update(self, inputs: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        return inputs + x


@pytest.mark.parametrize("kind", [Weighted, Rectified])
@not_emulated
def test_compile_export_and_pickle(kind, runs):
    (ours, theirs), given = converted(kind()), inputs(torch.float32)[:3]
    same_step(torch.compile(ours, fullgraph=True, backend="aot_eager"), theirs, *given)
    assert ("aggregate" in runs) == (kind is Weighted)
    close(torch.export.export(ours, given).module()(*given), theirs(*given))
    for other in (pickle.loads(pickle.dumps(ours)), copy.deepcopy(ours)):
        same_step(other, theirs, *given)
        assert report(other) == {"": "accelerated"}


def test_a_compiled_module_inside_a_message():
    ours, theirs = converted(Layer("self.lin(x_j * 2).tanh()").double())
    ours.lin.compile(backend="aot_eager")
    same_step(ours, theirs, *inputs())


@pytest.mark.parametrize("kind", [Weighted, Rectified])
def test_other_forms_of_input(kind):
    (ours, theirs), (x, edges, w) = converted(kind()), inputs()[:3]
    matrix = reference.adjacency(edges, NODES).to_sparse_csr()
    for arguments in [
        (torch.randn(2, NODES, 6).to(x).requires_grad_(), edges, w),
        (x, EdgeIndex(edges, sparse_size=(NODES, NODES)), w),
        (x, matrix, w[: matrix._nnz()].detach()),
    ]:
        same_step(ours, theirs, *arguments)
        assert report(ours) == {"": "accelerated"}
    same_step(ours, theirs, x, edges[:, :0], w[:0].detach())
    close(ours(x, gcn_ext.Graph.from_edge_index(edges, NODES), w), theirs(x, edges, w))
    with pytest.raises(IndexError):
        ours(x, edges + 5, w)


@pytest.mark.parametrize("checkpointed", [False, True])
def test_small_graphs_soon_go_to_pyg(checkpointed):
    layer, given = accelerate(Layer("x_j * e").double()), inputs()
    for call in range(10):
        out = checkpoint(layer, *given, use_reentrant=False) if checkpointed else layer(*given)
        out.sum().backward()
        assert ("too small" in report(layer)[""]) == (call >= 8 and not checkpointed)
    layer(*inputs(edges=3000))
    assert report(layer) == {"": "accelerated"}


def test_the_report_follows_the_latest_call():
    layer, (x, edges, w, h, e) = (
        accelerate(Layer("x_j if w[0] > 0 else x_j.exp()").double()),
        inputs(),
    )
    assert "first call" in report(layer)[""]
    layer(x, edges, w.abs(), h, e)
    assert report(layer) == {"": "accelerated"}
    layer(x, edges, -w.abs(), h, e)
    assert report(layer)[""].endswith("in part: its message needs each edge's features, for exp")
    layer.register_message_forward_hook(lambda *_: None)
    layer(x, edges, w.abs(), h, e)
    assert "hooks" in report(layer)[""]
