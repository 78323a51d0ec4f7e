"""Attention for decoder-only models whose input is one row of tokens from many sequences.

The row has no padding, and holds a shared prefix once: its tokens are the nodes of a `PrefixTree`.
Every layer but attention treats tokens independently, so only attention needs to know the
sequences. An `AttentionLayout`, which is passed to the model as a keyword, describes them.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor
from transformers import AttentionInterface

from sumtool.models.attention import MASKED_VALUE, compute_attention

# It has no mask function, so Transformers builds no mask.
_IMPLEMENTATION_NAME = "sumtool_causal"


class AttentionInputs(NamedTuple):
    """The arguments of one layer's attention. The tensors have shape (tokens, heads, dim)."""

    layer_index: int
    queries: Tensor
    keys: Tensor
    values: Tensor
    dropout: float
    scale: float | None
    softcap: float | None
    sliding_window: int | None

    def compute(self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
        """Attend in shape (batch, heads, length, dim). Without a `mask`, attention is causal."""
        return compute_attention(
            queries, keys, values, mask, self.dropout, self.scale, self.softcap, mask is None
        )


class AttentionLayout(Protocol):
    def attend(self, inputs: AttentionInputs) -> Tensor:
        """Return the output for each token of `inputs`, with shape (tokens, heads, dim)."""


class PromptsEncoded(Exception):
    """Ends a forward pass once the last layer's keys and values are known."""


@dataclass
class PromptLayout:
    """Causal attention within each prompt, which also collects the keys and values.

    Attributes:
        position_nodes: The node at each position of each prompt, with shape (prompts, length).
        node_positions: For each node, an index into the flattened `position_nodes`.
        last_layer_index: The layer at which `PromptsEncoded` is raised, if any.
        layers: The keys and values of each layer, (2, nodes, heads, dim). None collects nothing.
    """

    position_nodes: Tensor
    node_positions: Tensor
    last_layer_index: int | None
    layers: dict[int, Tensor] | None

    def attend(self, inputs: AttentionInputs) -> Tensor:
        states = torch.stack([inputs.keys, inputs.values])
        if self.layers is not None:
            self.layers[inputs.layer_index] = states
        if inputs.layer_index == self.last_layer_index:
            raise PromptsEncoded
        queries, nodes = inputs.queries[None], self.position_nodes
        if len(nodes) > 1:
            queries, states = gather_nodes(inputs.queries, nodes), gather_nodes(states, nodes, 1)
        else:
            states = states[:, None]
        mask, length = None, nodes.shape[1]
        if (window := inputs.sliding_window) and window < length:
            masked = queries.new_full((length, length), MASKED_VALUE)
            mask = masked.triu(1) + masked.tril(-window)
        keys, values = states.transpose(2, 3)
        output = inputs.compute(queries.transpose(1, 2), keys, values, mask)
        output = output.transpose(1, 2).flatten(0, 1)
        return output.index_select(0, self.node_positions) if len(nodes) > 1 else output


@dataclass
class CompletionLayout:
    """Attention from blocks of completion nodes to their prompt and to their own ancestors.

    The completions of a block have one prompt. Its slots are the prompt's and then the block's.

    Attributes:
        prompt_layers: The keys and values of each layer, with shape (2, prompt nodes, heads, dim).
        query_nodes: The completion nodes of each block, with shape (blocks, queries).
        slot_nodes: Shape (blocks, slots). The completion nodes are numbered after the prompt's.
        node_positions: For each completion node, its index into the flattened `query_nodes`.
        is_visible: Which slots each query attends to, with shape (blocks, queries, slots).
        slot_position_ids: The position of each slot in its sequence, with shape (blocks, slots).
    """

    prompt_layers: dict[int, Tensor]
    query_nodes: Tensor
    slot_nodes: Tensor
    node_positions: Tensor
    is_visible: Tensor
    slot_position_ids: Tensor
    _masks: dict[int | None, Tensor] = field(default_factory=dict)

    def attend(self, inputs: AttentionInputs) -> Tensor:
        completion_states = torch.stack([inputs.keys, inputs.values])
        states = torch.cat([self.prompt_layers[inputs.layer_index], completion_states], 1)
        keys, values = gather_nodes(states, self.slot_nodes, 1).transpose(2, 3)
        queries = gather_nodes(inputs.queries, self.query_nodes).transpose(1, 2)
        mask = self._get_mask(inputs.sliding_window, queries.dtype)
        output = inputs.compute(queries, keys, values, mask)
        return output.transpose(1, 2).flatten(0, 1).index_select(0, self.node_positions)

    def _get_mask(self, window: int | None, dtype: torch.dtype) -> Tensor:
        if window not in self._masks:
            is_visible, position_ids = self.is_visible, self.slot_position_ids
            if window:
                query_position_ids = position_ids[:, -is_visible.shape[1] :, None]
                is_visible = is_visible & (position_ids[:, None] > query_position_ids - window)
            self._masks[window] = (~is_visible[:, None]).to(dtype) * MASKED_VALUE
        return self._masks[window]


def gather_nodes(states: Tensor, nodes: Tensor, dim: int = 0) -> Tensor:
    """Replace the dimension `dim` of `states` with the shape of the indices `nodes`."""
    return states.index_select(dim, nodes.flatten()).unflatten(dim, nodes.shape)


def enable_causal_attention(decoder: Any) -> None:
    """Switch `decoder` to attention through the `attention_layout` keyword of its `forward`."""
    AttentionInterface.register(_IMPLEMENTATION_NAME, _attend_through_layout)
    decoder.config._attn_implementation = _IMPLEMENTATION_NAME


def _attend_through_layout(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    attention_layout: AttentionLayout,
    dropout: float = 0,
    scaling: float | None = None,
    softcap: float | None = None,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """Transformers' attention interface: (1, heads, tokens, dim) to (1, tokens, heads, dim)."""
    # Under autocast, rotary embeddings leave the queries and keys in float32.
    queries, keys, values = (
        x.squeeze(0).transpose(0, 1).to(value.dtype) for x in (query, key, value)
    )
    inputs = AttentionInputs(
        module.layer_idx, queries, keys, values, dropout, scaling, softcap, sliding_window
    )
    return attention_layout.attend(inputs)[None], None
