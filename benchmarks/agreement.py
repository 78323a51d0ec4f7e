"""How well each metric correlates with human labels. Pipe in `sumtool score --per-record`.

Records carry their label under `human`. Those with a `doc_id` are several systems' summaries of
the same articles, and are correlated within each article and between the systems' means.
"""

import json
import sys
from collections import defaultdict

import numpy as np
from scipy.stats import pearsonr, spearmanr


def get_value_pairs(records, name):
    rows = [(r["scores"][name], *r["human"].values()) for r in records if name in r["scores"]]
    return np.array(rows).reshape(-1, 2).T


def has_variance(values):
    return values.shape[1] > 2 and np.ptp(values, axis=1).all()


def group_by_field(records, field):
    groups = defaultdict(list)
    for record in records:
        groups[record[field]].append(record)
    return groups.values()


def compute_correlations(records, name):
    if "doc_id" not in records[0]:
        values = get_value_pairs(records, name)
        return {"Pearson": pearsonr(*values)[0], "Spearman": spearmanr(*values)[0]}
    articles = filter(
        has_variance, (get_value_pairs(group, name) for group in group_by_field(records, "doc_id"))
    )
    systems = np.array(
        [get_value_pairs(group, name).mean(1) for group in group_by_field(records, "system")]
    ).T
    return {
        "Pearson within articles": np.mean([pearsonr(*values)[0] for values in articles]),
        "Pearson between systems": pearsonr(*systems)[0],
    }


if __name__ == "__main__":
    records = list(map(json.loads, sys.stdin))
    for name in dict.fromkeys(name for record in records for name in record["scores"]):
        if not name.startswith("reference_") and has_variance(get_value_pairs(records, name)):
            correlations = compute_correlations(records, name).items()
            print(f"{name:<22}", ", ".join(f"{kind} {value:.2f}" for kind, value in correlations))
