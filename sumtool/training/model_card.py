"""The model card of a checkpoint. It contains no local path, because cards get published."""

import json
import re
from itertools import count
from pathlib import Path

from sumtool.generation.base import GenerationParams
from sumtool.models.prompt_templates import SOURCE_PLACEHOLDER, TOPIC_PLACEHOLDER
from sumtool.models.settings import DEFAULT_NUM_BEAMS, ModelSettings
from sumtool.runs.schema import SEEN_FILE
from sumtool.training.config import RunSettings
from sumtool.version import __version__

_METHOD_DESCRIPTIONS = {
    "pretrain": "maximum likelihood",
    "rl": "reinforcement learning on a fixed reward",
    "irl": "reinforcement learning on a reward learned from the references",
}
_LISTED_METRICS = (
    *("rouge1", "rouge2", "rougeL", "rougeLsum"),
    *("novelty", "support", "faithfulness", "length"),
)
_NGRAM_NOTE = (
    " The code above omits the n-gram ban, because Transformers applies it to the prompt too."
)


def format_model_card(run_settings: RunSettings, step: int, metrics: dict[str, float]) -> str:
    """Return the README.md of a checkpoint.

    Args:
        run_settings: The settings of its run.
        step: The number of steps that it was trained for.
        metrics: Its validation metrics, or an empty dict.
    """
    config, settings = run_settings.config, run_settings.model_settings
    model = run_settings.initial_model
    base_model = "" if Path(model).is_absolute() else f"base_model: {json.dumps(model)}\n"
    title, flags = "A summarizer", ""
    if settings.trained_on_topics:
        title, flags = "A topic-focused summarizer", ' --topic "a phrase"'
    search = "Best beam" if config.num_beams else "Greedy output"
    rows = "".join(f"| {n} | {metrics[n]:.2f} |\n" for n in _LISTED_METRICS if n in metrics)
    table = f"\n## Validation\n\n| Metric | {search} |\n|---|---:|\n{rows}" if rows else ""
    return f"""---
library_name: transformers
pipeline_tag: {"text-generation" if settings.is_decoder_only else "summarization"}
{base_model}tags: [sumtool]
---

# {title}

Trained with sumtool {__version__} by {_METHOD_DESCRIPTIONS[config.method]}, for {step:,} steps \
of {config.batch_size} records. `{SEEN_FILE}` lists a hash of each training document, so \
anyone who has a document can test whether it is one of them.

```sh
sumtool decode documents.jsonl --model MODEL{flags}
```

## Input

{_describe_input(settings)} \
`sumtool.build_model_inputs(records, model=MODEL)` returns the exact inputs.

```python
{_format_example(settings)}
```

## Output

{settings.min_summary_tokens} to {settings.max_summary_tokens} tokens, from {DEFAULT_NUM_BEAMS} \
beams in which no {settings.no_repeat_ngram}-gram repeats. `sumtool.json` stores these limits. A \
summary may state what its source does not.{_NGRAM_NOTE if settings.is_decoder_only else ""}
{table}"""


def _format_example(settings: ModelSettings) -> str:
    """Return Python code that sets `summary` from `MODEL`, `source` and `topic`."""
    class_name = "AutoModelForCausalLM" if settings.is_decoder_only else "AutoModelForSeq2SeqLM"
    output = "model.generate(**inputs)[0]"
    if settings.is_decoder_only:
        output += '[inputs["input_ids"].shape[1] :]'
    return f"""from transformers import {class_name}, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(MODEL)
model = {class_name}.from_pretrained(MODEL)
{_format_tokenization(settings)}
{_format_min_length_override(settings)}\
output = {output}
summary = tokenizer.decode(output, skip_special_tokens=True).strip()"""


def _format_tokenization(settings: ModelSettings) -> str:
    template = (settings.trained_on_topics and settings.topic_prompt) or settings.prompt
    if template:
        head, tail = settings.chat_template or ("", "")
        parts = re.split(f"({SOURCE_PLACEHOLDER}|{TOPIC_PLACEHOLDER})", template)
        parts[0] = head + parts[0]
        parts[-1] += tail
        # The placeholders are at the odd indices.
        terms = [part[1:-1] if i % 2 else repr(part) for i, part in enumerate(parts) if part]
        statement = "text = (\n    " + "\n    + ".join(terms) + "\n)\n"
        arguments = f"text, add_special_tokens={not settings.chat_template}"
    else:
        prefix = f"{json.dumps(settings.prefix)} + " if settings.prefix else ""
        statement, texts = "", "topic, source" if settings.trained_on_topics else "source"
        arguments = f"{prefix}{texts}, max_length={settings.max_source_tokens}, truncation=True"
    return f"""{statement}inputs = tokenizer(
    {arguments},
    return_token_type_ids=False, return_tensors="pt",
)"""


def _format_min_length_override(settings: ModelSettings) -> str:
    """Return the code that lowers the minimum length for a short input, as `decode` does."""
    params = GenerationParams.from_settings(settings)
    threshold = next(n for n in count() if params.get_min_new_tokens(n) == params.min_new_tokens)
    if not threshold:
        return ""
    name, length = "min_new_tokens", params.get_min_new_tokens(0)
    if not settings.is_decoder_only:
        name, length = "min_length", len(settings.decoder_start_ids) + length
    return (
        f'if inputs["input_ids"].shape[1] < {threshold}:  # Too short for the minimum length.\n'
        f"    model.generation_config.{name} = {length}\n"
    )


def _describe_input(settings: ModelSettings) -> str:
    layout, truncation = "the source", "A longer source is truncated."
    has_template = settings.prompt or settings.topic_prompt
    if has_template:
        layout = "the text that the code below builds"
        truncation = "sumtool shortens a longer source, and the code below does not."
    elif settings.trained_on_topics:
        layout = "the topic and the source as the tokenizer's pair of texts"
    if settings.rank_sentences:
        layout += ", with the topic capitalized as it is in the source"
    if settings.prefix and not has_template:
        layout += ", after a prefix"
    if settings.trained_on_topics and settings.select_sentences:
        order = "best match first" if settings.rank_sentences else "in source order"
        truncation = (
            "From a longer source, sumtool keeps the sentences that match the topic and then the "
            f"opening ones, {order}. The code below does not, so its summaries of such sources "
            "differ."
        )
    return f"The model reads {layout}, in at most {settings.max_source_tokens} tokens. {truncation}"
