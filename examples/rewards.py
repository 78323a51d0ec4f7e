"""A custom reward: `sumtool rl RUN --reward rougeL --reward examples.rewards:few_commas=0.1`.

A reward function takes a batch of records, each with the candidate summary in `prediction`, and
returns one number per record.
"""


def few_commas(records):
    return [1 / (1 + record["prediction"].count(",")) for record in records]
