"""Converting between records and token ids, for training and for every generation engine."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tokenizers import Encoding, Tokenizer

from sumtool.models.cleaning import REASONING_TAGS, remove_chat_phrases, remove_reasoning
from sumtool.models.settings import ModelSettings
from sumtool.models.source_selection import select_source
from sumtool.models.template_encoder import TemplateEncoder, escape_tokens
from sumtool.records import Record
from sumtool.text.retrieval import match_capitalization

# Far above any tokenizer's average, so that the tail of a book is never tokenized.
MAX_CHARACTERS_PER_TOKEN = 32


class Segment(NamedTuple):
    """A topic or a source as the model reads it. The offsets of `encoding` index `text`."""

    text: str
    encoding: Encoding


class PromptBuilder:
    """Tokenizes with the serialized `tokenizer_json`, within the limits of `settings`."""

    def __init__(self, tokenizer_json: str, settings: ModelSettings) -> None:
        self.settings = settings
        self.tokenizer = Tokenizer.from_str(tokenizer_json)
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()
        # `</s>` in a user's text stays text. T5 matches it regardless, unless it is split.
        self.tokenizer.encode_special_tokens = True
        matched_tokens = [
            re.escape(token.content)
            for token_id, token in self.tokenizer.get_added_tokens_decoder().items()
            if token.special
            and token_id in self.tokenizer.encode(token.content, add_special_tokens=False).ids
        ]
        self._special_token_pattern = re.compile("|".join(matched_tokens) or "(?!)")
        self._template_encoder = None
        if settings.prompt or settings.topic_prompt:
            self._template_encoder = TemplateEncoder(self.tokenizer, settings)
            self._special_token_pattern = self._template_encoder.control_token_pattern
        # Special tokens are omitted from an output, but the tags of a reasoning block must be seen.
        tags = {*REASONING_TAGS, *REASONING_TAGS.values()}
        self._omitted_ids = {*settings.stop_token_ids} | {
            token_id
            for token_id, token in self.tokenizer.get_added_tokens_decoder().items()
            if token.special and token.content not in tags
        }

    @property
    def reads_topics(self) -> bool:
        """Whether the model can be expected to follow a record's topic."""
        if self._template_encoder:
            return self.settings.topic_prompt is not None
        return bool(self.settings.trained_on_topics)

    def get_source_budget(self, topic: str) -> int:
        """Return the number of tokens that a prompt with `topic` ("" for none) leaves a source."""
        topic = topic.strip()
        if self._template_encoder:
            return self._template_encoder.build_frame(topic).source_budget
        budget = self.settings.max_source_tokens
        budget -= self.tokenizer.num_special_tokens_to_add(bool(topic))
        if not topic:
            return budget - len(self.tokenize(self.settings.prefix))
        return budget - len(
            self._truncate([self.settings.prefix + topic], [budget // 2])[0].encoding
        )

    def count_tokens(self, text: str) -> int:
        """Return the number of tokens in `text`, without any special token."""
        return len(self._encode(text))

    def exceeds_token_limit(self, text: str, max_tokens: int) -> bool:
        """Return whether `text` has more than `max_tokens` tokens, without tokenizing its tail."""
        # A word is at least one token, which settles most cases without tokenizing.
        return len(text.split(maxsplit=2 * max_tokens)) > 2 * max_tokens or (
            self.count_tokens(self._clip_text(text, max_tokens + 1)) > max_tokens
        )

    def build_model_input(self, record: Record) -> str:
        """Return the text that the model reads for `record`, with its special tokens."""
        return self.tokenizer.decode(self.build_prompt(record), skip_special_tokens=False)

    def build_prompt(self, record: Record) -> list[int]:
        """Return the tokens that the model reads for `record`, within the token budget."""
        return self.build_prompts([record])[0]

    def build_prompts(self, records: Sequence[Record]) -> list[list[int]]:
        """Like `build_prompt`, on all cores."""
        if self._template_encoder:
            return [segment.encoding.ids for (segment,) in self.build_segments(records)]
        post_process: Callable[..., Encoding] = self.tokenizer.post_process
        return [
            post_process(*(segment.encoding for segment in segments)).ids
            for segments in self.build_segments(records)
        ]

    def build_segments(self, records: Sequence[Record]) -> list[list[Segment]]:
        """Return for each of `records` its topic, if it has one, and its source.

        With a prompt template, there is one segment: the whole input.
        """
        if self._template_encoder:
            return self._build_template_segments(self._template_encoder, records)
        settings = self.settings
        segments: list[list[Segment]] = []
        texts, budgets = [], []
        for record in records:
            source, topic = record["source"].strip(), record.get("topic", "").strip()
            special_count = self.tokenizer.num_special_tokens_to_add(bool(topic))
            budget = settings.max_source_tokens - special_count
            if topic:
                spelling = match_capitalization(topic, source) if settings.rank_sentences else topic
                segments.append(self._truncate([settings.prefix + spelling], [budget // 2]))
                budget -= len(segments[-1][0].encoding)
                source = self._select_source(source, topic, budget)
            else:
                segments.append([])
                if settings.long_source == "select":
                    source = self._select_source(source, "", self.get_source_budget(""))
                source = settings.prefix + source
            texts.append(source)
            budgets.append(budget)
        sources = self._truncate(texts, budgets)
        return [[*topic, source] for topic, source in zip(segments, sources, strict=True)]

    def build_target(self, summary: str, max_tokens: int) -> list[int]:
        """Return the tokens of `summary` and the end token, or only its first `max_tokens`."""
        separator = self._template_encoder.target_separator if self._template_encoder else ""
        ids = self._encode(separator + summary.strip()).ids
        return ids[:max_tokens] if len(ids) > max_tokens else [*ids, self.settings.eos_token_id]

    def tokenize(self, text: str) -> list[int]:
        return self._encode(text.strip()).ids

    def decode(self, token_ids: Sequence[int]) -> str:
        return self.tokenizer.decode(token_ids, skip_special_tokens=True).strip()

    def decode_summary(self, token_ids: Sequence[int]) -> str:
        """Decode a candidate, without the token that a search generates past the length limit."""
        token_ids = token_ids[: self.settings.max_summary_tokens]
        if not self.settings.is_decoder_only:
            return self.decode(token_ids)
        token_ids = [token_id for token_id in token_ids if token_id not in self._omitted_ids]
        return self.clean_summary(self.tokenizer.decode(token_ids, skip_special_tokens=False))

    def clean_summary(self, text: str) -> str:
        """Remove from the output `text` a decoder-only model's reasoning, and a chat preamble."""
        text = remove_reasoning(text) if self.settings.is_decoder_only else text
        return remove_chat_phrases(text) if self.settings.chat_template else text

    def _build_template_segments(
        self, encoder: TemplateEncoder, records: Sequence[Record]
    ) -> list[list[Segment]]:
        frames, sources = [], []
        for record in records:
            source, topic = record["source"].strip(), record.get("topic", "").strip()
            respells = topic and self.settings.rank_sentences
            frame = encoder.build_frame(match_capitalization(topic, source) if respells else topic)
            source = self._select_source(source, topic, frame.source_budget)
            frames.append(frame)
            sources.append(self._clip_text(source, frame.source_budget))
        return [[Segment(*encoded)] for encoded in encoder.encode_batch(frames, sources)]

    def _select_source(self, source: str, topic: str, budget: int) -> str:
        settings = self.settings
        selects = settings.select_sentences if topic else settings.long_source == "select"
        if selects and self.exceeds_token_limit(source, budget):
            return select_source(source, topic, budget, settings, self.count_tokens)
        return source

    def _encode(self, text: str) -> Encoding:
        return self.tokenizer.encode(self._escape_special_tokens(text), add_special_tokens=False)

    def _escape_special_tokens(self, text: str) -> str:
        return escape_tokens(self._special_token_pattern, text)

    def _clip_text(self, text: str, max_tokens: int) -> str:
        return self._escape_special_tokens(text[: (max_tokens + 8) * MAX_CHARACTERS_PER_TOKEN])

    def _truncate(self, texts: list[str], budgets: list[int]) -> list[Segment]:
        texts = list(map(self._clip_text, texts, budgets))
        encodings = self.tokenizer.encode_batch(texts, add_special_tokens=False)
        # `truncate` keeps the tail as overflow, which a pair would multiply, so the text is cut.
        cut_texts = {
            index: texts[index][: encoding.offsets[budget][1]]
            for index, (encoding, budget) in enumerate(zip(encodings, budgets, strict=True))
            if len(encoding) > budget
        }
        cut = self.tokenizer.encode_batch(list(cut_texts.values()), add_special_tokens=False)
        for index, encoding in zip(cut_texts, cut, strict=True):
            encoding.truncate(budgets[index])
            encodings[index] = encoding
        return list(map(Segment, texts, encodings))
