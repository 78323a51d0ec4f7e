"""Tokenizing a prompt template, inside a chat template if the model has one, within a budget."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from tokenizers import Encoding, Tokenizer

from sumtool.errors import InputError
from sumtool.models.prompt_templates import SOURCE_PLACEHOLDER, TOPIC_PLACEHOLDER
from sumtool.models.settings import ModelSettings

_MIN_SOURCE_TOKENS = 8
# Tokens such as <think> and [INST] control a model even if they are not marked as special.
_CONTROL_TOKEN = re.compile(r"[<\[].+[>\]]")


class Frame(NamedTuple):
    """The input's text `before` and `after` the source, and the tokens that it leaves for that."""

    before: str
    after: str
    source_budget: int


class TemplateEncoder:
    """Builds inputs from the prompts in `settings`. It makes `tokenizer` parse special tokens.

    An input is tokenized as one text, so that its tokens equal those of `apply_chat_template`.

    Attributes:
        control_token_pattern: Matches the tokens that must be escaped in a user's text.
        target_separator: The text between a prompt and its summary.
    """

    def __init__(self, tokenizer: Tokenizer, settings: ModelSettings) -> None:
        self._tokenizer, self._settings = tokenizer, settings
        tokenizer.encode_special_tokens = False
        control_tokens = [
            re.escape(token.content)
            for token in tokenizer.get_added_tokens_decoder().values()
            if token.special or _CONTROL_TOKEN.fullmatch(token.content)
        ]
        self.control_token_pattern = re.compile("|".join(control_tokens) or "(?!)")
        self._head, self._tail = settings.chat_template or ("", "")
        # A base model continues the prompt's last line. Some tokenizers add the space themselves.
        continues_line = settings.is_decoder_only and not settings.chat_template
        needs_space = not (settings.prompt or settings.topic_prompt or "")[-1:].isspace() and (
            len(self._encode_text(" a")) <= len(self._encode_text("a"))
        )
        self.target_separator = " " if continues_line and needs_space else ""

    def build_frame(self, topic: str) -> Frame:
        """Return the frame of a record with `topic` ("" for none), which is cut if it is long."""
        settings = self._settings
        template = (topic and settings.topic_prompt) or settings.prompt
        if template is None:
            raise InputError(
                f"the prompt contains {TOPIC_PLACEHOLDER}, and a record has no topic. Give every "
                f"record a topic, or pass a --prompt without {TOPIC_PLACEHOLDER}."
            )
        frame = self._fill_template(template, "")
        if topic_count := template.count(TOPIC_PLACEHOLDER):
            max_tokens = max(frame.source_budget // (2 * topic_count), 1)
            offsets = self._encode_text(escape_tokens(self.control_token_pattern, topic)).offsets
            if len(offsets) > max_tokens:
                topic = topic[: offsets[max_tokens][0]].rstrip()
            frame = self._fill_template(template, topic)
        if frame.source_budget < _MIN_SOURCE_TOKENS:
            frame_length = settings.max_source_tokens - frame.source_budget
            raise InputError(
                f"--max-source-tokens {settings.max_source_tokens} is too low: the prompt has "
                f"{frame_length} tokens, and the source needs at least {_MIN_SOURCE_TOKENS}. "
                "Raise it, or pass a shorter --prompt."
            )
        return frame

    def encode_batch(
        self, frames: Sequence[Frame], sources: Sequence[str]
    ) -> list[tuple[str, Encoding]]:
        """Return the text and tokens of each input. Only the end of each of `sources` is cut."""
        remaining, results = dict(enumerate(sources)), {}
        while remaining:
            texts = {i: self._join(*frames[i][:2], source) for i, source in remaining.items()}
            encodings = self._encode_inputs(list(texts.values()))
            for (index, text), encoding in zip(texts.items(), encodings, strict=True):
                source = remaining.pop(index)
                excess = len(encoding) - self._settings.max_source_tokens
                if excess > 0 and source:
                    # Tokens can merge differently at the cut, so the result is encoded again.
                    end = len(text) - len(self._tail) - len(frames[index].after)
                    starts = [start for start, stop in encoding.offsets if start < min(stop, end)]
                    removed_length = end - starts[max(len(starts) - excess, 0)]
                    remaining[index] = source[:-removed_length].rstrip()
                else:
                    results[index] = text, encoding
        return [results[index] for index in range(len(sources))]

    def _fill_template(self, template: str, topic: str) -> Frame:
        # The template is split first, so that a placeholder inside the topic stays text.
        before, after = (
            escape_tokens(self.control_token_pattern, part.replace(TOPIC_PLACEHOLDER, topic))
            for part in template.split(SOURCE_PLACEHOLDER)
        )
        # A one-token source keeps the whitespace around it from merging.
        (encoding,) = self._encode_inputs([self._join(before, after, "a")])
        return Frame(before, after, self._settings.max_source_tokens - len(encoding) + 1)

    def _join(self, before: str, after: str, source: str) -> str:
        message = escape_tokens(self.control_token_pattern, before + source + after)
        return self._head + message + self._tail

    def _encode_inputs(self, texts: list[str]) -> list[Encoding]:
        adds_special_tokens = not self._settings.chat_template  # a chat template has its own
        return self._tokenizer.encode_batch(texts, add_special_tokens=adds_special_tokens)

    def _encode_text(self, text: str) -> Encoding:
        return self._tokenizer.encode(text, add_special_tokens=False)


def escape_tokens(pattern: re.Pattern[str], text: str) -> str:
    """Insert a space into each match of `pattern` in `text`, so that it is tokenized as text."""
    return pattern.sub(lambda match: f"{match[0][0]} {match[0][1:]}", text)
