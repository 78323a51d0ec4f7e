"""A preallocated KV cache that stores a prompt once and is never copied when beams are reordered.

The prompt's keys and values have one row for each prompt. Those of the generated tokens are stored
in blocks of hypotheses, with one slot for each (position, hypothesis). A hypothesis attends to the
slots that its row of `ancestor_mask` marks, so a beam reorder gathers only that mask.

An encoder-decoder reads the prompt's part in cross-attention, and a decoder-only model reads both
parts in one attention.
"""

import weakref
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import StaticLayer

from sumtool.models.attention import MASKED_VALUE, DecodingStep
from sumtool.models.causal_attention import AttentionInputs, gather_nodes
from sumtool.models.policy import DecoderShape

# A decoder-only model stores the prompt in each block, so small blocks would waste memory.
_MIN_SELF_ATTENTION_BLOCK_SIZE = 8


class SharedPromptCache:
    """The position and the masks of a cache, for batches of at most `shape` on `device`."""

    def __init__(
        self, shape: DecoderShape, min_block_size: int, dtype: torch.dtype, device: torch.device
    ) -> None:
        self.shape = shape
        # Attention within a block is quadratic in its size, and only beams need to share one.
        self.block_size = next(
            size
            for size in range(max(shape.beam_count, min_block_size), shape.hypothesis_count + 1)
            if shape.hypothesis_count % size == 0
        )
        row_shape = (shape.batch_size, shape.hypothesis_count)
        with device:
            self.position = torch.zeros(1, dtype=torch.long)
            # Both masks are additive: 0 where attention is allowed.
            self.prompt_mask = torch.zeros(shape.batch_size, 1, 1, shape.prompt_length, dtype=dtype)
            self.ancestor_mask = torch.zeros(
                *row_shape, shape.max_length, self.block_size, dtype=dtype
            )
            hypothesis_slot = torch.arange(shape.hypothesis_count)[:, None] % self.block_size
            is_other_slot = hypothesis_slot != torch.arange(self.block_size)
        self._hypothesis_slot_mask = (is_other_slot.to(dtype) * MASKED_VALUE)[None, :, None]

    def reset(self, prompt_mask: Tensor) -> None:
        """Start a batch. `prompt_mask` is (prompts, length), and zero at padding."""
        prompt_count, length = prompt_mask.shape
        self.position.zero_()
        self.ancestor_mask.fill_(MASKED_VALUE)
        self.prompt_mask.fill_(MASKED_VALUE)
        self.prompt_mask[:prompt_count, 0, 0, :length].masked_fill_(prompt_mask.bool(), 0)
        self.prompt_mask[prompt_count:] = 0  # a fully masked row could put NaN into the cache

    def begin_step(self, length: int, active_rows: Tensor | None) -> DecodingStep:
        """Reserve the current position's slots. Attention reads the first `length` positions."""
        hypothesis_slots = self._hypothesis_slot_mask.expand(self.shape.batch_size, -1, -1, -1)
        self.ancestor_mask.index_copy_(2, self.position, hypothesis_slots)
        mask = self.ancestor_mask[:, :, :length].reshape(
            -1, 1, self.block_size, length * self.block_size
        )
        self.step = DecodingStep(len(mask) * self.block_size, active_rows, mask.contiguous())
        self.length = length
        return self.step

    def end_step(self) -> None:
        self.position += 1

    def reorder(self, parent_indices: Tensor) -> None:
        """Give each beam the ancestors of the beam that `parent_indices` (batch, beams) names."""
        beams = self.ancestor_mask[:, : self.shape.beam_count]
        beams.copy_(beams.take_along_dim(parent_indices[..., None, None], 1))


class CrossAttentionCache(SharedPromptCache):
    """The cache of an encoder-decoder with `layer_count` layers, as Transformers' cache layers."""

    def __init__(
        self, shape: DecoderShape, layer_count: int, dtype: torch.dtype, device: torch.device
    ) -> None:
        super().__init__(shape, 1, dtype, device)
        self.prompt_layers = [_PromptLayer(self) for _ in range(layer_count)]
        self.completion_layers = [_CompletionLayer(self) for _ in range(layer_count)]

    @property
    def memory_bytes(self) -> int:
        layers: list[StaticLayer] = [*self.prompt_layers, *self.completion_layers]
        return sum(2 * layer.keys.nbytes for layer in layers if layer.is_initialized)


class SelfAttentionCache(SharedPromptCache):
    """The cache of a decoder-only model, and the `AttentionLayout` of its decoding steps.

    Each block has one buffer for a layer: the prompt's slots, and then those of the generated
    tokens. So one fused attention call reads both.
    """

    def __init__(self, shape: DecoderShape, dtype: torch.dtype, device: torch.device) -> None:
        min_block_size = min(_MIN_SELF_ATTENTION_BLOCK_SIZE, shape.hypothesis_count)
        super().__init__(shape, min_block_size, dtype, device)
        self._blocks_per_prompt = shape.hypothesis_count // self.block_size
        # For each layer, (keys or values, blocks, heads, slots, dim).
        self._layers: dict[int, Tensor] = {}
        self._masks: dict[int | None, Tensor] = {}
        self._prompt_lengths = torch.zeros(shape.batch_size, dtype=torch.long, device=device)

    @property
    def memory_bytes(self) -> int:
        return sum(layer.nbytes for layer in self._layers.values())

    @property
    def position_ids(self) -> Tensor:
        """The position of the current token, counted from the start of each prompt: (prompts,)."""
        return self._prompt_lengths + self.position

    def store_prompts(self, layers: dict[int, Tensor], nodes: Tensor, mask: Tensor) -> None:
        """Start a batch.

        Args:
            layers: The keys and values of each layer, with shape (2, nodes, heads, dim).
            nodes: The node at each position of each prompt, with shape (prompts, length).
            mask: The same shape, and False at padding, which is on the right.
        """
        self.reset(mask)
        self._prompt_lengths.zero_()[: len(mask)] = mask.sum(1)
        shape, nodes = self.shape, nodes.repeat_interleave(self._blocks_per_prompt, 0)
        block_count = shape.batch_size * self._blocks_per_prompt
        slot_count = shape.prompt_length + shape.max_length * self.block_size
        for index, states in layers.items():
            if index not in self._layers:
                size = (2, block_count, states.shape[2], slot_count, states.shape[3])
                self._layers[index] = self.prompt_mask.new_zeros(size)
            prompt_slots = self._layers[index][:, : len(nodes), :, : nodes.shape[1]]
            prompt_slots.copy_(gather_nodes(states, nodes, 1).transpose(2, 3))

    def begin_step(self, length: int, active_rows: Tensor | None) -> DecodingStep:
        self._masks.clear()
        offsets = torch.arange(self.block_size, device=self.position.device)
        self._new_slots = self.shape.prompt_length + self.position * self.block_size + offsets
        return super().begin_step(length, active_rows)

    def attend(self, inputs: AttentionInputs) -> Tensor:
        """See `AttentionLayout`. Each token of `inputs` is the last of one active hypothesis."""
        step, layer = self.step, self._layers[inputs.layer_index]
        blocks = step.restore_inactive(torch.stack([inputs.keys, inputs.values], 1))
        blocks = blocks.unflatten(0, (-1, self.block_size)).permute(2, 0, 3, 1, 4)
        layer.index_copy_(3, self._new_slots, blocks.to(layer.dtype))
        keys, values = layer[..., : self.shape.prompt_length + self.length * self.block_size, :]

        # The query heads that share a key head are folded into the query length too.
        block_count, head_count, _, dim = keys.shape
        queries = step.restore_inactive(inputs.queries)
        folded = queries.reshape(block_count, self.block_size, head_count, -1, dim).transpose(1, 2)
        if (window := inputs.sliding_window) not in self._masks:
            self._masks[window] = self._build_mask(window).repeat_interleave(folded.shape[3], 2)
        output = inputs.compute(folded.flatten(2, 3), keys, values, self._masks[window])
        output = output.unflatten(2, (self.block_size, -1)).transpose(1, 2)
        return step.select_active(output.reshape(queries.shape))

    def _build_mask(self, sliding_window: int | None) -> Tensor:
        """Return the additive mask of this step, with shape (blocks, 1, block_size, slots)."""
        prompt_mask, completion_mask = self.prompt_mask, self.step.self_attention_mask
        if sliding_window:
            arange = partial(torch.arange, device=prompt_mask.device)
            distances = self.position_ids[:, None, None, None] - arange(prompt_mask.shape[-1])
            prompt_mask = prompt_mask.masked_fill(distances >= sliding_window, MASKED_VALUE)
            distances = self.position - arange(completion_mask.shape[-1]) // self.block_size
            completion_mask = completion_mask.masked_fill(distances >= sliding_window, MASKED_VALUE)
        prompt_mask = prompt_mask.repeat_interleave(self._blocks_per_prompt, 0)
        return torch.cat([prompt_mask.expand(-1, -1, self.block_size, -1), completion_mask], -1)


class _PromptLayer(StaticLayer):
    def __init__(self, cache: SharedPromptCache) -> None:
        super().__init__(max_cache_len=cache.shape.prompt_length)
        self._batch_size = cache.shape.batch_size

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        prompt_count, heads, length, dim = keys.shape
        if not self.is_initialized:
            size = (self._batch_size, heads, self.max_cache_len, dim)
            self.keys, self.values = keys.new_zeros(size), values.new_zeros(size)
            self.is_initialized: bool = True
        self.keys[:prompt_count, :, :length] = keys
        self.values[:prompt_count, :, :length] = values
        return self.keys, self.values

    def get_seq_length(self) -> int:
        return 0


class _CompletionLayer(StaticLayer):
    def __init__(self, cache: SharedPromptCache) -> None:
        super().__init__(max_cache_len=cache.shape.max_length)
        self._cache = weakref.proxy(cache)  # a cycle would delay freeing device memory

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        cache = self._cache
        # (rows, heads, 1, dim) -> (blocks, heads, 1, block_size, dim)
        keys, values = (
            cache.step.restore_inactive(states)
            .unflatten(0, (-1, cache.block_size))
            .permute(0, 2, 3, 1, 4)
            for states in (keys, values)
        )
        if not self.is_initialized:
            size = (*keys.shape[:2], self.max_cache_len, *keys.shape[3:])
            self.keys, self.values = keys.new_zeros(size), values.new_zeros(size)
            self.is_initialized: bool = True
        self.keys.index_copy_(2, cache.position, keys)
        self.values.index_copy_(2, cache.position, values)
        length = cache.length
        return self.keys[:, :, :length].flatten(2, 3), self.values[:, :, :length].flatten(2, 3)

    def get_seq_length(self) -> Tensor:
        return self._cache.position[0]
