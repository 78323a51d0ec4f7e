#!/usr/bin/env bash
# Scores the five extractive systems on a corpus's topic records. No model is required.
set -euo pipefail
corpus=${1:-cnndm} output_directory=runs/extractive
mkdir -p "$output_directory"

sumtool make-topics "$corpus" --split test -o "$output_directory/topics.jsonl"
for system in first-mention lead-1 bm25 sumfocus oracle; do
    sumtool decode "$output_directory/topics.jsonl" --extractive "$system" \
        -o "$output_directory/$system.jsonl"
done
sumtool score "$output_directory"/{first-mention,lead-1,bm25,sumfocus,oracle}.jsonl --metrics rouge
