"""Propagation rules."""

from typing import NamedTuple

# In the order of csrc/cpu/normalize.h.
NORMALIZATIONS = ("symmetric", "row", "none")
SELF_LOOPS = ("add", "missing", "outside", "none")


class Rule(NamedTuple):
    normalization: str = "none"
    self_loops: str = "none"
    loop_weight: float = 1.0
    mean: bool = False  # divide each row by its number of entries, as PyG's aggr="mean" does
    reverse: bool = False  # flip every edge first

    def is_plain(self) -> bool:
        """Whether the matrix is the weights as they stand."""
        return self.normalization == "none" and self.self_loops == "none" and not self.mean

    def check(self, num_sources: int, num_targets: int) -> None:
        if self.normalization not in NORMALIZATIONS:
            raise ValueError(
                f"normalization is {self.normalization!r}; use one of {NORMALIZATIONS}"
            )
        if self.self_loops not in SELF_LOOPS:
            raise ValueError(f"self_loops is {self.self_loops!r}; use one of {SELF_LOOPS}")
        square_only = self.normalization == "symmetric" or self.self_loops != "none"
        if square_only and num_sources != num_targets:
            raise ValueError(
                f"the graph has {num_sources} sources and {num_targets} targets, but symmetric "
                "normalisation and self loops need a square one; use normalization='row' or "
                "'none' with self_loops='none', or normalize=False in a layer"
            )


PLAIN, MEAN = Rule(), Rule(mean=True)
