"""accelerate on graph code that is written in plain torch."""

import copy
import gc
import random
import weakref  # noqa: F401

import pytest
import torch
import torch.nn.functional as F  # noqa: F401  (the sources use it)
from helpers import close, reads_are_free, torch_ops
from torch import nn
from torch.utils.checkpoint import checkpoint  # noqa: F401

from gcn_ext import accelerate, report, restore
from gcn_ext._accelerate import dense, indexing, watch
from gcn_ext._accelerate.edges import steps, values
from gcn_ext.scatter import scatter_sum  # noqa: F401

NODES, NEIGHBOURS, WIDTH = 12, 5, 4
EDGES = NODES * NEIGHBOURS


@pytest.fixture(autouse=True)
def _at_any_size(monkeypatch):
    for table in (dense.LEAST, indexing.LEAST):
        for kind in table:
            monkeypatch.setitem(table, kind, 1)
    for module, name in ((watch, "LARGE"), (values, "NARROW"), (values, "WIDE")):
        monkeypatch.setattr(module, name, 0)


def zeros(like):
    return like.new_zeros(NODES, like.shape[1])


def spread(index, like):
    return index.unsqueeze(-1).expand_as(like)


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x

    @staticmethod
    def backward(ctx, grad):
        return -grad


class Model(nn.Module):
    """Runs `source`. x is [N, F], e is [E, F], w is [E, 1], and table is [N, M]."""

    def __init__(self, source="", width=WIDTH):
        super().__init__()
        self.source, self.kept, self.seen = source, [], []
        self.one, self.two, self.three = (nn.Linear(n * width, width) for n in (1, 2, 3))
        self.score, self.filter = nn.Linear(2 * width, 1), nn.Linear(width, width * width)
        self.batch, self.layer = nn.BatchNorm1d(width), nn.LayerNorm(width)
        self.net = nn.Sequential(nn.Linear(2 * width, width), nn.SiLU(), nn.Linear(width, width))
        self.matrix = nn.Parameter(torch.randn(width, width))

    def hook(self, x):
        # torch crashes on an edited view whose grad_fn has not been read since.
        if x.requires_grad and (type(x) is not torch.Tensor or x.grad_fn):
            x.register_hook(
                lambda grad: grad if grad is None else self.seen.append(grad) or 2 * grad
            )

    def forward(self, x, e, w, edges, table):
        edges = edges.clone()
        names = {"m": self, "x": x * 1, "e": e * 1, "w": w, "edges": edges, "table": table}
        names |= {"row": edges[0], "col": edges[1], "N": NODES, "M": NEIGHBOURS, "W": x.shape[1]}
        *lines, last = self.source.split("; ")
        exec("\n".join(lines), globals(), names)
        return eval(last, globals(), names)


def inputs(dtype=torch.float64, width=WIDTH):
    shapes = (NODES, width), (EDGES, width), (EDGES, 1)
    floats = [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]
    return *floats, torch.randint(NODES - 1, (2, EDGES)), torch.randint(NODES, (NODES, NEIGHBOURS))


def results(model, given, twice=False):
    """All that a program can see of a step."""
    torch.manual_seed(1)
    model.kept, model.seen = [], []
    out = model(*given)
    found = [out, *model.kept, *model.buffers()]
    if out.requires_grad:
        wanted = [t for t in (*given, *model.parameters(), *model.kept) if t.requires_grad]
        options = {"materialize_grads": True, "create_graph": twice}
        found += torch.autograd.grad(out.sin().sum(), wanted, **options)
        found.append(sum((grad.square().sum() for grad in model.seen), out.new_zeros(())))
        total = sum(grad.square().sum() for grad in found[-len(wanted) - 1 :][:3])
        if twice and total.requires_grad:
            found += torch.autograd.grad(total, given[:3], materialize_grads=True)
    return found


def same_results(ours, theirs, given, twice=False):
    for a, b in zip(results(ours, given, twice), results(theirs, given, twice), strict=True):
        assert (a.dtype, a.requires_grad) == (b.dtype, b.requires_grad) or twice
        scale = max(1, float(b.detach().abs().max()))
        torch.testing.assert_close(a + 0, b, rtol=0, atol=1e-9 * scale)


def pair(source="", dtype=torch.float64, width=WIDTH):
    stock = Model(source, width).to(dtype)
    return accelerate(copy.deepcopy(stock)), stock


# Each gives a row for each edge or node, and none forms a gathered row or lets torch scatter.
ON_EDGES = [
    "m.two(torch.cat([x[row], x[col]], 1))",
    "m.three(torch.cat([x[row], x.index_select(0, col), e], dim=-1)).relu()",
    "m.two(torch.cat([(own := x[col, :]), x[row] - own], -1))",
    "m.one(x[row] + torch.index_select(x, 0, col.int()))",
    "m.one((x[row] + x[col, ...]) / 2) + e",
    "m.two(x[edges.T].reshape(-1, 2 * W).relu())",
    "m.three(torch.cat([x[edges.T].reshape(-1, 2 * W), e], 1))",
    "m.three(torch.cat([x.unsqueeze(1).expand(N, M, W), x[table, :], e.view(N, M, W)], 2))"
    ".view(-1, W)",
    "x[row] @ m.matrix",
    "F.relu(x[row] + x[col] + e)",
    "m.net(torch.cat([x[row], x[col]], 1))",
    "e * (x[row] * x[col]).sum(-1, keepdim=True)",
    "e * torch.sum(x[row] * x[col] * x[row], dim=1).unsqueeze(1)",
    "e * m.score(torch.cat([x[row], x[col]], 1)).sigmoid()",
]
TO_NODES = [
    "zeros({a}).index_add_(0, col, {a})",
    "x.index_add(0, row.int(), {a})",
    "zeros({a}).scatter_add_(0, spread(col, {a}), {a})",
    "torch.scatter_add(x, 0, spread(row, {a}), {a})",
    "zeros({a}).scatter_reduce_(0, spread(col, {a}), {a}, 'mean', include_self=False)",
    "zeros({a}).scatter_reduce(0, spread(col, {a}), {a}, reduce='amax', include_self=False)",
]
ON_NODES = [
    *("a = x[row] * w; " + line.format(a="a") for line in TO_NODES),
    "a = m.net(torch.cat([x[row], x[col]], 1)); " + TO_NODES[0].format(a="a"),
    "a = (x[row].unsqueeze(1) @ m.filter(e).view(-1, W, W)).squeeze(1); "
    + TO_NODES[4].format(a="a"),
    "x[table].sum(1)",
    "m.net(torch.cat([x[table], e.view(N, M, W)], 2)).mean(dim=1)",
]
TORCHS = {
    "index",
    "index_put",
    "_index_put_impl_",
    "index_add",
    "index_add_",
    "scatter_add_",
    "bmm",
}


@pytest.mark.parametrize("source", ON_EDGES + ON_NODES)
def test_each_spelling_runs_on_our_kernels(device, source, monkeypatch):
    (ours, theirs), given = pair(source), [t.to(device) for t in inputs()]
    ours, theirs = ours.to(device), theirs.to(device)
    same_results(ours, theirs, given, twice=True)
    assert report(ours)["gather()"] == "accelerated"
    monkeypatch.setattr(steps.Gather, "__call__", lambda *_: pytest.fail("gathered as written"))
    assert type(ours(*given)) is torch.Tensor
    if reads_are_free(device):  # a GPU finds a graph's self loops with torch's ops
        assert not TORCHS & {op[0] for op in torch_ops(lambda: results(ours, given))}
    restore(ours)
    assert TORCHS & {name for op in torch_ops(lambda: results(ours, given)) for name in op}


@pytest.mark.parametrize("source", [*ON_EDGES[:2], *ON_EDGES[5:9], *ON_NODES[-4:-2]])
def test_no_product_with_a_nodes_columns_runs_on_the_edges(source, monkeypatch):
    shapes, linear = [], values.linear
    monkeypatch.setattr(
        values, "linear", lambda x, *rest: shapes.append(x.shape) or linear(x, *rest)
    )
    monkeypatch.setattr(dense, "linear", values.linear)
    pair(source)[0](*inputs())
    assert (NODES, WIDTH) in shapes
    assert sum(width for rows, width in shapes if rows == EDGES) == WIDTH * (", e" in source)


STARTS = [
    *ON_EDGES,
    "x[row]",
    "x[col]",
    "x[row] - x[col]",
    "e",
    "x[row - N]",
    "x[table].flatten(0, 1)",
]
OPERANDS = ["w", "e", "2", "m.matrix[0]", "x[row]", "x[col]", "{b}", "{b}"]
LINES = [
    *["{c} = {a} * {o}", "{c} = {a} + {o}", "{c} = {o} - {a}", "{c} = {a}.relu()"] * 2,
    *["{c} = m.one({a})", "{c} = m.two(torch.cat([{a}, {b}], 1))", "{c} = m.batch({a})"] * 2,
    *["{c} = m.layer({a})", "{c} = F.silu({a})", "{c} = {a}.tanh()", "{c} = F.dropout({a}, 0.2)"],
    "{c} = F.relu(m.batch({a}), inplace=True)",
    "{c} = {a}.view(N, M, W)",
    "{c} = {a}.view(-1, 2, 2).reshape(-1, W).contiguous().double()",
    "{c} = {a} * ({a} * {b}).sum(-1, keepdim=True).tanh()",
    "{c} = torch.cat({a}.chunk(2, 1)[::-1], 1).sigmoid()",
    "{c} = {a}.detach() + {b}",
    "{c} = {a} if {b}.max() > 1 else {b}",
    "{c} = Reverse.apply({a}) * 1",
    "{c} = checkpoint(m.one, {a}, use_reentrant=False)",
    "{c} = checkpoint(m.net, torch.cat([{a}, {b}], 1), use_reentrant=False)",
    "{c} = {a} + torch.no_grad()(torch.sin)({b})",
    *["x = " + line for line in TO_NODES],
    "x += " + TO_NODES[0],
    "x = {a}.view(N, M, W).sum(1)",
    *["m.kept.append({a})", "m.hook({a})"] * 3,
    "m.kept.append({a}.view(-1))",
    *["{a} *= 2", "{a} += {o}", "{a}.relu_()", "{a}[:, 1:3] += 1", "{a}.view(-1, 2)[3] = 0"],
    *["x.mul_(2)", "x[0] = 1", "e += 1"],
]


def generated(seed):
    chance = random.Random(seed)
    names, lines = ["y"], [f"y = {chance.choice(STARTS)}"]
    for turn in range(chance.randint(1, 7)):
        a, b = names[-1] if chance.random() < 0.7 else chance.choice(names), chance.choice(names)
        line = chance.choice(LINES) if chance.random() < 0.9 else "{c} = " + chance.choice(STARTS)
        line = line.replace("{o}", chance.choice(OPERANDS)).format(a=a, b=b, c=f"y{turn}")
        if line.endswith("view(N, M, W)"):
            line += f"; m.kept.append(y{turn}); y{turn} = y{turn}.flatten(0, 1)"
        lines.append(line)
        names += [f"y{turn}"] * line.startswith(f"y{turn}")
    return "; ".join(
        [*lines, chance.choice(TO_NODES + ["{a}"] * 2).format(a=names[-1]) + " + x.sum()"]
    )


@pytest.mark.parametrize("first", range(0, 400, 200))
def test_generated_models(first):
    (ours, theirs), compared = pair(), 0
    for seed in range(first, first + 200):
        ours.source = theirs.source = generated(seed)
        print(seed, ours.source)
        given, twice = inputs(), seed % 5 == 0 and "m.hook" not in ours.source
        with (torch.no_grad, torch.inference_mode)[seed % 2]():
            same_results(ours, theirs, given)
        try:
            results(copy.deepcopy(theirs), given, twice)
        except RuntimeError:  # an edit in place has spoilt torch's own backward
            continue
        same_results(ours, theirs, given, twice)
        ours.kept = theirs.kept = ours.seen = theirs.seen = []
        compared += 1
    assert compared > 140


@pytest.mark.parametrize(
    "source",
    [
        "y = x[row]; row.zero_(); m.one(y)",
        "shared = x.detach().numpy(); y = m.one(x[row]); shared[:] = 0; y",
        "shared = e.detach().numpy(); y = m.two(torch.cat([x[row], e], 1)); shared[:] = 0; y",
        "[p.detach().numpy() for p in m.parameters()]; m.net(torch.cat([x[row], x[col]], 1))",
        "x = x.detach(); shared = x.numpy(); y = m.one(x[row]); shared[:] = 0; y",
        "y = x[row]; row.numpy()[:] = 0; m.one(y) + x[row]",
        "y = m.two(torch.cat([x[row], e], 1)).relu().sum(); x += 1; e += 1; y * x * e.sum()",
        "y = (x[row] * x[col]).sum(1).exp(); x.zero_(); y",
    ],
)
def test_an_edit_changes_only_what_comes_after_it(source):
    (ours, theirs), given = pair(source), inputs()
    theirs.source = source.replace("x[row]; row", "x[row.clone()]; row")  # or torch would raise
    same_results(ours, theirs, given)


@pytest.mark.parametrize("shown", ["m.kept.append(own)", "m.hook(own)"])
@pytest.mark.parametrize("early", [False, True])
def test_an_expanded_tensor_has_its_gradient(shown, early):
    lines = ["y = m.two(torch.cat([x[table], own], 2)).tanh()", shown]
    source = "; ".join(["own = x.unsqueeze(1).expand(N, M, W)", *lines[:: -1 if early else 1], "y"])
    same_results(*pair(source), inputs())


def test_under_a_profiler_that_records_shapes():
    ours, theirs = pair()
    with torch.profiler.profile(record_shapes=True):
        for source in (ON_EDGES[7], ON_NODES[-1], "F.relu(m.batch(e)).t()", "m.layer(e).view(-1)"):
            ours.source = theirs.source = source
            same_results(ours, theirs, inputs())


def test_forces_inside_the_model():
    energy = "d = x[row] - x[col]; y = m.net(torch.cat([d, x[row]], 1)).square().sum(); "
    for wanted in ("x", "d"):
        source = energy + f"torch.autograd.grad(y, {wanted}, create_graph=True)[0]"
        same_results(*pair(source), inputs())


def test_nan_in_a_node_without_edges_goes_nowhere():
    x, *rest = inputs()
    x = x.detach().index_fill(0, torch.tensor(NODES - 1), torch.nan).requires_grad_()
    same_results(*pair(ON_EDGES[1]), (x, *rest))


@pytest.mark.parametrize(
    "source",
    [
        "x[row + N]",
        "x.index_select(0, row - N)",
        "zeros(e).index_add_(0, row + N, e)",
        "x[row, :, :]",
    ],
)
def test_a_mistake_raises_in_torchs_words(source):
    errors, given = [], inputs()
    for model in pair(source):
        with pytest.raises((IndexError, RuntimeError)) as error:
            model(*given)
        errors.append(str(error.value))
    assert errors[0] == errors[1]


@pytest.mark.parametrize("offset", [0, 1e4])
@pytest.mark.parametrize(
    "source",
    [
        "m.one(x[row] - x[col])",
        "m.two(torch.cat([x[row] - x[col], e], 1))",
        "a = m.one(x[col] - x[row]); " + TO_NODES[0].format(a="a"),
        "d = x[row] - x[col]; (d * d).sum(1)",
        *ON_EDGES[:3],
        *ON_NODES[-4:-1],
    ],
)
def test_float32_is_about_as_exact_as_in_torch(source, offset):
    (ours, theirs), (x, *rest) = pair(source, torch.float32, 32), inputs(torch.float32, 32)
    given = (x.detach() + offset).requires_grad_(), *rest
    exact = [t.detach().double().requires_grad_() if t.requires_grad else t for t in given]

    def step(model, given):
        out = model(*given)
        seed = torch.arange(out.numel()).cos().view_as(out).to(out)
        grads = torch.autograd.grad(out, [given[0], *model.parameters()], seed, allow_unused=True)
        return [t.double() for t in (out, *grads) if t is not None]

    right = step(copy.deepcopy(theirs).double(), exact)
    for a, b, c in zip(step(ours, given), step(theirs, given), right, strict=True):
        assert (a - c).norm() <= 4 * max((b - c).norm(), 6e-8 * c.norm())


@pytest.mark.parametrize("norm", ["m.batch(e)", "m.layer(e)", "e"])
def test_a_norm_an_activation_and_dropout_make_one_tensor(norm, monkeypatch):
    source = f"h = {norm}; h = F.relu(h); F.dropout(h, 0.5).mul_(2)"
    model, given = accelerate(Model(source).double(), dropout=True), inputs()
    calls, rowwise = [], dense.rowwise._C.cpu.rowwise
    monkeypatch.setattr(dense.rowwise._C.cpu, "rowwise", lambda *a: calls.append(a) or rowwise(*a))
    fused = results(model, given)
    assert len(calls) == 2
    for kept in ("h = F.relu(h)", "F.dropout"):
        model.source = source.replace(kept, f"m.kept.append(h); {kept}")
        close(results(model, given)[0], fused[0])
        torch.manual_seed(1)
        close(torch.autograd.grad(model(*given).sin().sum(), given[1])[0], fused[5])


class Sums(nn.Module):
    """Its own code makes it enter the mode, also in the second run of a checkpoint."""

    def __init__(self):
        super().__init__()
        self.first, self.norm, self.last = nn.Linear(4, 4), nn.LayerNorm(4), nn.Linear(4, 4)

    def forward(self, rows, col):
        return zeros(rows).index_add_(0, col, self.last(self.norm(self.first(rows)).tanh()))


@pytest.mark.parametrize("rows", ["x[row] * e", "x[row].sin()", "x.detach()[row]", "m.layer(e)"])
def test_a_checkpoint_runs_the_same_way_twice(rows):
    theirs = Model(f"checkpoint(m.sums, {rows}, col, use_reentrant=False)")
    theirs.sums = Sums()
    same_results(accelerate(copy.deepcopy(theirs.double())), theirs, inputs())


@pytest.mark.parametrize("y", ["y = x[row]", "y = m.layer(e); y.relu()"])
@pytest.mark.parametrize(
    "use",
    [
        "torch.vmap(lambda a, y=y: (a * y).sum(0))(x)",
        "torch.func.jvp(lambda a, y=y: a * y, (e,), (e,))[1]",
        "torch.func.grad(lambda a, y=y: (a * y).sum())(e)",
        "m.one(torch.cat([y, e[:, :0]], 1))",
    ],
)
def test_transforms_and_empty_parts_take_a_stand_in(y, use):
    same_results(*pair(f"{y}; {use}"), inputs())


@pytest.mark.parametrize(
    "edit",
    [
        "nn.init.uniform_(h)",
        "F.embedding(row, h, max_norm=0.1)",
        "F.batch_norm(e, h[0], h[1].abs(), training=True)",
        "scatter_sum(e.detach(), col, 0, h)",
        "y * 2; scatter_sum(e.detach(), col, 0, out=y)",
    ],
)
def test_edits_that_no_name_gives_away(edit):
    same_results(*pair(f"h = x.detach(); y = h[row]; {edit}; m.one(y)"), inputs())


def test_a_loss_that_is_kept_keeps_no_operand():
    source = "h = e * 2; m.seen.append(weakref.ref(h.untyped_storage())); y = m.layer(h); "
    model = pair(source + "y.relu().sum()")[0]
    loss = model(*inputs())
    loss.backward(retain_graph=True)
    assert model.seen[0]() is not None
    loss.backward()
    gc.collect()
    assert model.seen[0]() is None


class Loop(Model):
    """One call trains on many batches, and counts the live tensors midway and at the end."""

    def forward(self, x, steps):
        alive = []
        for step in range(steps):
            row, col = torch.randint(NODES, (2, EDGES))
            self.net(torch.cat([x[row], x[col]], 1)).sin().sum().backward()
            if step in (steps // 2, steps - 1):
                gc.collect()
                alive.append(sum(type(each) is torch.Tensor for each in gc.get_objects()))
        return alive


def test_a_loop_inside_one_call_keeps_nothing_of_earlier_batches():
    earlier, later = accelerate(Loop().double())(inputs()[0], 60)
    assert later < earlier + 20


def test_features_that_edges_carry_through_the_layers_are_formed_once(monkeypatch):
    layer = "e = e + x[row] * x[col]; x = x.index_add(0, col, e).tanh(); "
    (ours, theirs), calls, gather_sum = pair(layer * 16 + "x"), [], values.gather_sum
    monkeypatch.setattr(values, "gather_sum", lambda *a: calls.append(a) or gather_sum(*a))
    monkeypatch.setattr(steps.Gather, "__call__", lambda *_: pytest.fail("gathered as written"))
    given = inputs()
    close(ours(*given), theirs(*given))
    assert len(calls) == 2 * 16
    same_results(ours, theirs, given)
