#!/usr/bin/env bash
# Summarizes documents that have no reference: one sentence for each of their top three topics.
#   examples/digest.sh RUN DOCUMENTS
set -euo pipefail
sumtool make-topics "$2" --propose 3 | sumtool decode --model "$1" | python "$(dirname "$0")/show.py" 30
