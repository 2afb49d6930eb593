"""The shape of a decoder, in the same words for every family."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True)
class Rotary:
    """Turns the first `width` numbers of each head by its position, in pairs that are neighbours if `interleaved`."""

    width: int
    frequencies: tuple[float, ...]  # radians a position, for each pair
    interleaved: bool = False
    scale: float = 1.0  # of the cosines and sines
    # A sequence longer than `context` has `long_frequencies`, or else a base that grows with it by `growth`.
    context: int | None = None
    long_frequencies: tuple[float, ...] = ()
    growth: float = 0.0

    def frequencies_at(self, length: int) -> tuple[float, ...]:
        if not self.context or length <= self.context:
            return self.frequencies
        stretch, last = 1 + self.growth * (length / self.context - 1), max(1, len(self.frequencies) - 1)
        return self.long_frequencies or tuple(x / stretch ** (pair / last) for pair, x in enumerate(self.frequencies))


@dataclass(frozen=True)
class Architecture:
    """All blocks are alike. Without `rotary`, the model has learnt a vector for each of its `positions`."""

    blocks: int
    width: int
    heads: int
    cache_heads: int  # of keys and values, each shared by a group of the query's
    head_width: int
    hidden_width: int  # of the MLP, or of one expert
    vocabulary: int
    positions: int
    activation: Literal["silu", "gelu", "gelu_tanh", "relu"]
    is_gated: bool
    norm: Literal["rms", "layer"]
    epsilon: float
    rotary: Rotary | None
    is_tied: bool
    biases: tuple[str, ...] = ()  # of `query`, `key`, `value`, `output`, `gate`, `up`, `down` and `head`
    parallel_norms: int = 0  # If attention and the MLP run side by side, the norms before them: one shared, or two.
    window: int | None = None  # the most tokens that one attends to, itself included
    experts: int = 1
    active_experts: int = 1
    embedding_scale: float = 1.0

    def cached_tokens(self, tokens: int) -> int:
        return min(tokens, self.window or tokens)

    def cache_elements(self, tokens: int) -> int:
        """Keys and values of one sequence of that length, in all blocks."""
        return 2 * self.blocks * self.cache_heads * self.head_width * self.cached_tokens(tokens)

    @property
    def expert_weights(self) -> int:
        return (2 + self.is_gated) * self.width * self.hidden_width

    def block_matrices(self, experts: int | None = None) -> list[tuple[str, int, int]]:
        """The layer, inputs and outputs of each, with all experts or with so many. The first stands for any."""
        width, queries, keys = self.width, self.heads * self.head_width, self.cache_heads * self.head_width
        found = [("query", width, queries), ("key", width, keys), ("value", width, keys), ("output", queries, width)]
        found += [("router", width, self.experts)] * (self.experts > 1)
        hidden, expert = self.hidden_width, "expert0." * (self.experts > 1)
        mlp = [("gate", width, hidden)] * self.is_gated + [("up", width, hidden), ("down", hidden, width)]
        found += [(expert + name, inputs, outputs) for name, inputs, outputs in mlp] * (experts or self.experts)
        return [(f"block0.{name}", inputs, outputs) for name, inputs, outputs in found]

    @property
    def block_weights(self) -> int:
        return sum(inputs * outputs for _, inputs, outputs in self.block_matrices())

    def divides_into(self, parts: int) -> bool:
        """Whether each part can have as many heads. Past the number of heads, several parts repeat one."""
        among_groups = self.cache_heads % parts == 0
        return among_groups or parts % self.heads == 0 or (parts % self.cache_heads == 0 == self.heads % parts)

    def part_of_block(self, parts: int) -> "Architecture":
        heads, cache_heads, hidden = (-(-size // parts) for size in (self.heads, self.cache_heads, self.hidden_width))
        return replace(self, heads=heads, cache_heads=cache_heads, hidden_width=hidden)

    @property
    def parameters(self) -> int:
        """Of the matrices and tables. Norms and biases add under a thousandth."""
        return self.parameter_bits(lambda layer: 1)

    def parameter_bits(self, bits_of: Callable[[str], int]) -> int:
        """The same in bits, given the width of each layer's weights. A tied table is as wide as its wider use."""
        block = sum(inputs * outputs * bits_of(layer) for layer, inputs, outputs in self.block_matrices())
        ends = bits_of("embedding"), bits_of("head")
        tables = self.vocabulary * (max(ends) if self.is_tied else sum(ends))
        tables += self.positions * bits_of("positions") * (self.rotary is None)
        return self.blocks * block + tables * self.width

    def parameter_shapes(self) -> Iterator[tuple[str, tuple[int, ...]]]:
        """By their names in the graph. A matrix is (inputs, outputs)."""
        width, queries, keys = self.width, self.heads * self.head_width, self.cache_heads * self.head_width
        mlp = {"gate": (width, self.hidden_width)} if self.is_gated else {}
        mlp |= {"up": (width, self.hidden_width), "down": (self.hidden_width, width)}
        block: dict[str, tuple[int, ...]] = {"attention_norm": (width,), "query": (width, queries)}
        block |= {"key": (width, keys), "value": (width, keys), "output": (queries, width)}
        block |= {} if self.parallel_norms == 1 else {"mlp_norm": (width,)}
        if self.experts > 1:
            mlp = {f"expert{expert}.{name}": shape for expert in range(self.experts) for name, shape in mlp.items()}
            block["router"] = width, self.experts
        block |= mlp

        def of(layer: str, shape: tuple[int, ...]) -> Iterator[tuple[str, tuple[int, ...]]]:
            if layer != "head" or not self.is_tied:
                yield f"{layer}.weight", shape
            if layer.rpartition(".")[2] in self.biases or (layer.endswith("norm") and self.norm == "layer"):
                yield f"{layer}.bias", shape[-1:]

        yield from of("embedding", (self.vocabulary, width))
        yield from () if self.rotary else of("positions", (self.positions, width))
        for number in range(self.blocks):
            for name, shape in block.items():
                yield from of(f"block{number}.{name}", shape)
        yield from of("norm", (width,))
        yield from of("head", (width, self.vocabulary))

    def expert_rows(self, tokens: int) -> list[int]:
        """The tokens of each expert that gets any, if every token chooses its experts at random."""
        busy = round(self.experts * (1 - (1 - self.active_experts / self.experts) ** tokens))
        each, more = divmod(tokens * self.active_experts, busy)
        return [each + (expert < more) for expert in range(busy)]
