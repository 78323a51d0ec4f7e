"""Print the first N predictions as text: `python examples/show.py 5 < predictions.jsonl`."""

import json
import sys
from itertools import islice

from sumtool.utils.logging import escape_control_characters

for record in map(json.loads, islice(sys.stdin, int(sys.argv[1]))):
    for field in ("topic", "prediction", "reference"):
        if field in record:
            print(escape_control_characters(f"{field:>10}  {record[field]}"))
    print()
