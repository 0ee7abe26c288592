"""Times models with no graph in them, after `accelerate` against before. None should be slower.

python benchmarks/no_graph.py
"""

import argparse
import copy
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from layer_race import add_clock, best_times, check, clock_for, step_of
from torch import Tensor, nn

from gcn_ext import accelerate

WORDS = 1000


class Block(nn.Module):
    """A transformer's block, as people write it by hand."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.before_attention, self.before_network = nn.LayerNorm(width), nn.LayerNorm(width)
        self.project, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.widen, self.narrow = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        parts = self.project(self.before_attention(x)).chunk(3, dim=-1)
        heads = [part.unflatten(-1, (4, -1)).transpose(1, 2) for part in parts]
        attended = F.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.merge(attended.transpose(1, 2).flatten(2))
        return x + self.narrow(F.gelu(self.widen(self.before_network(x))))


def stock_block(width: int) -> nn.Module:
    return nn.TransformerEncoderLayer(width, 4, 4 * width, dropout=0, batch_first=True)


class Transformer(nn.Module):
    def __init__(self, block: Callable[[int], nn.Module], width: int) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(WORDS, width), nn.Parameter(torch.randn(512, width))
        self.blocks = nn.Sequential(*(block(width) for _ in range(3)))
        self.head = nn.Linear(width, WORDS)

    def forward(self, x: Tensor) -> Tensor:
        places = self.places[torch.arange(x.shape[1])]
        return self.head(self.blocks(self.words(x) + places))


class Convolutional(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv2d(inputs, 32, 3) for inputs in (3, 32, 32))
        self.norms = nn.ModuleList(nn.BatchNorm2d(32) for _ in range(3))
        self.head = nn.Linear(32, 10)

    def forward(self, x: Tensor) -> Tensor:
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = F.relu(norm(conv(x)))
        return self.head(x.mean((2, 3)))


def main(words: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rounds", type=int, default=40)
    add_clock(parser)
    options = parser.parse_args(words)
    clock = clock_for(options)
    torch.manual_seed(0)
    cases: dict[str, tuple[nn.Module, Tensor]] = {}
    for width, shape in ((64, (8, 32)), (64, (32, 64)), (128, (16, 128))):
        for kind, block in (("torch's", stock_block), ("own", Block)):
            name = f"transformer, {kind} blocks of {width}, {shape[0]} × {shape[1]}"
            cases[name] = Transformer(block, width), torch.randint(WORDS, shape)
    cases["convolutions, 64 images"] = Convolutional(), torch.randn(64, 3, 32, 32)
    print(f"{'model':<46} {'torch, ms':>9} {'ours, ms':>9} {'ratio':>7}")
    for name, (stock, x) in cases.items():
        steps = [step_of(model, x=x) for model in (accelerate(copy.deepcopy(stock)), stock)]
        check(name, *(step() for step in steps))
        mine, theirs = best_times(steps, options.rounds, clock)
        print(f"{name:<46} {1e3 * theirs:>9.1f} {1e3 * mine:>9.1f} {theirs / mine:>6.2f}×")


if __name__ == "__main__":
    main()
