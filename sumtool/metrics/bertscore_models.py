"""The layers and baselines that the authors of BERTScore published for each encoder.

bertscore_layers.json maps a model's name to the layer that the bert-score package (0.3.13) uses.
"""

import json
from pathlib import Path

from sumtool.errors import InputError
from sumtool.metrics.base import MetricOptions

# The Hub has moved the models that bert-score lists without an owner into these organizations.
_CANONICAL_OWNERS = (
    "albert", "distilbert", "facebookai", "google-bert", "google-t5", "openai-community", "xlnet",
)  # fmt: skip
# The mean precision, recall and F1 of unrelated English sentences, at the published layer.
_ENGLISH_BASELINES = {
    "roberta-large": (0.831506, 0.831494, 0.831226),
    "roberta-base": (0.814673, 0.814662, 0.814463),
    "bert-base-uncased": (0.353759, 0.353739, 0.352191),
    "bert-base-multilingual-cased": (0.632053, 0.632002, 0.631469),
    "distilbert-base-uncased": (0.666603, 0.666605, 0.666205),
    "xlm-roberta-base": (0.816586, 0.816572, 0.816398),
    "microsoft/deberta-xlarge-mnli": (0.516907, 0.517029, 0.515019),
}


def resolve_layer(options: MetricOptions) -> int:
    """Return `options.bertscore_layer`, or else the published layer of the model.

    Raises:
        InputError: If there is neither.
    """
    if options.bertscore_layer is not None:
        return options.bertscore_layer
    _, layer = _find_published_model(options.bertscore_model)
    if layer is None:
        raise InputError(
            f"--bertscore-model {options.bertscore_model} has no published layer in the bert-score "
            "package. Pass --bertscore-layer N, such as the layer of the model it is based on."
        )
    return layer


def resolve_baseline(options: MetricOptions) -> tuple[float, ...]:
    """Return the precision, recall and F1 that `options.bertscore_baseline` rescales to 0.

    Raises:
        InputError: If the baseline is `english`, and none is known for the model and layer.
    """
    if options.bertscore_baseline != "english":
        return options.parse_bertscore_baseline() if options.bertscore_baseline else (0, 0, 0)
    published_name, published_layer = _find_published_model(options.bertscore_model)
    layer = resolve_layer(options)
    if published_name not in _ENGLISH_BASELINES or layer != published_layer:
        raise InputError(
            f"there is no English baseline for {options.bertscore_model} at layer {layer}. Pass "
            "--bertscore-baseline P,R,F with the mean scores of unrelated sentences."
        )
    return _ENGLISH_BASELINES[published_name]


def _find_published_model(model: str) -> tuple[str, int] | tuple[None, None]:
    """Return the name and layer that bert-score lists for a Hub name or a local directory."""
    layers = json.loads(Path(__file__).with_name("bertscore_layers.json").read_bytes())
    path = Path(model.lower())  # Hub names are case-insensitive.
    matches_base_name = Path(model).is_dir() or path.parent.name in _CANONICAL_OWNERS
    for name, layer in layers.items():
        listed_path = Path(name.lower())
        if listed_path == path or (matches_base_name and listed_path.name == path.name):
            return name, layer
    return None, None
