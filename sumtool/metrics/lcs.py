"""The union LCS of ROUGE-Lsum (Lin 2004) for long texts, computed with bit vectors.

rouge-score fills a table of integers for each pair of sentences, which takes gigabytes for two long
sentences and seconds for thousands of short ones. Here one integer holds a column of the tables of
all reference sentences (Crochemore et al. 2001), and the backtracking visits the same cells.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, islice

# Only every Nth column is stored. The others are recomputed during backtracking.
_CHECKPOINT_INTERVAL = 1024
_REVERSED_BYTES = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))

Sentences = Sequence[Sequence[str]]


def count_union_lcs_hits(reference: Sentences, prediction: Sentences) -> int:
    """Return the numerator of the precision and recall of ROUGE-Lsum.

    Args:
        reference: The tokens of each reference sentence.
        prediction: The tokens of each predicted sentence.
    """
    # Bit i stands for tokens[i]. A sentinel (None) before each sentence stops carries and borrows.
    tokens = [token for sentence in reference for token in (None, *sentence)]
    byte_count = len(tokens) // 8 + 1
    prediction_counts = Counter(chain.from_iterable(prediction))
    masks: dict[str | None, int] = defaultdict(int)
    for index, token in enumerate(tokens):
        if token is None or token in prediction_counts:
            masks[token] |= 1 << index
    sentinels = masks[None]
    token_bits = (1 << len(tokens)) - 1 ^ sentinels

    def reverse_bits(bits: int) -> int:
        return int.from_bytes(bits.to_bytes(byte_count, "little").translate(_REVERSED_BYTES), "big")

    # Backtracking moves towards the start of each sentence. In reversed bit order, the borrow of
    # one subtraction does that for all sentences.
    sentence_ends = reverse_bits((sentinels | 1 << len(tokens)) >> 1)
    union = 0
    for sentence in set(map(tuple, prediction)):
        cursors = sentence_ends
        sentence_masks = [masks[token] for token in sentence]
        for mask, column in _iterate_columns_backward(sentence_masks, token_bits):
            # A cursor stops at a match, at a row where the LCS length increases, or at a sentinel.
            stops = reverse_bits(mask | column ^ token_bits | sentinels)
            cursors = stops & ~(stops - cursors)
            matches = cursors & reverse_bits(mask)
            union |= matches
            cursors += matches
    bits = f"{union:0{8 * byte_count}b}"
    union_counts = Counter(token for token, bit in zip(tokens, bits, strict=False) if bit == "1")
    return sum(min(count, union_counts[token]) for token, count in prediction_counts.items())


def _iterate_columns_backward(masks: list[int], token_bits: int) -> Iterator[tuple[int, int]]:
    """Yield each predicted token's mask and table column, starting with the last token.

    A bit of a column is 0 where the LCS length is greater than in the previous row.
    """

    def compute_next_column(column: int, mask: int) -> int:
        matches = column & mask
        return (column + matches | column - matches) & token_bits

    starts = range(0, len(masks), _CHECKPOINT_INTERVAL)
    columns = accumulate(masks, compute_next_column, initial=token_bits)
    checkpoints = zip(starts, islice(columns, 0, None, _CHECKPOINT_INTERVAL), strict=False)
    for start, checkpoint in reversed(list(checkpoints)):
        block = masks[start : start + _CHECKPOINT_INTERVAL]
        block_columns = list(accumulate(block, compute_next_column, initial=checkpoint))
        yield from zip(reversed(block), reversed(block_columns), strict=False)
