#!/usr/bin/env bash
# The IRL paper's Tables 1 to 3 and Figure 2, with sumtool's own irl for comparison. An
# interrupted script resumes when it is run again.
#
#   bash examples/irl-paper.sh               every system, the table, and a report with the plots
#   bash examples/irl-paper.sh mle irl       only these systems
#   SCALE=paper bash examples/irl-paper.sh   BART-base and the paper's epochs, for a GPU
#
# CORPUS, ARTICLES (per split) and MINUTES (an integer, per system) set the data and the time
# budget. FOLDER is the output directory. It holds one comparison, so change it with the others.
set -euo pipefail
source "$(dirname "$0")/comparison.sh"
corpus=${CORPUS:-cnndm} scale=${SCALE:-cpu} minutes=${MINUTES:-30}
output_directory=${FOLDER:-runs/irl-paper-$scale}

case $scale in
    cpu)
        article_count=${ARTICLES:-7500}
        warm_start_flags=(--model google-t5/t5-small --max-source-tokens 512
            --validation-records 48 --max-steps $((5 * minutes))
            --checkpoint-every $((5 * minutes)))
        budget_flags=(--max-minutes "$minutes" --validation-records 48)
        # The paper's 1e-6 is for 25,000 steps, and its weights change only between epochs.
        paper_flags=(--recipe paper --learning-rate 4e-5) epoch_flags=(--max-records 200)
        ;;
    paper)
        article_count=${ARTICLES:-1000000}
        warm_start_flags=(--model facebook/bart-base --recipe paper)
        budget_flags=(--max-records 10000) paper_flags=(--recipe paper) epoch_flags=(--epochs 20)
        ;;
    *) echo "SCALE must be cpu or paper, not $scale" >&2 && exit 2 ;;
esac
records=$output_directory/records.jsonl

run_system() {
    case $1 in
        mle) train_from_warm_start mle pretrain ;;
        self-critical) train_from_warm_start "$1" rl "${paper_flags[@]}" ;;
        paper-irl) train_from_warm_start "$1" irl "${paper_flags[@]}" "${epoch_flags[@]}" ;;
        irl) train_from_warm_start irl irl ;;
        *) echo "unknown system: $1" >&2 && exit 2 ;;
    esac
    write_predictions "$1" "$output_directory/$1"
}

[ $# -gt 0 ] || set -- mle self-critical paper-irl irl
mkdir -p "$output_directory"
write_if_missing "$records" load "$corpus" --limit "$article_count"
for system in "$@"; do
    run_system "$system"
done
sumtool report "${@/#/$output_directory/}" "${predictions[@]}" \
    -o "$output_directory/report.html" --plots "$output_directory/plots"
sumtool score "${predictions[@]}" --format "${FORMAT:-table}" \
    --metrics "${METRICS:-rouge,bertscore,overlap,support,entities,consistency}" \
    --bertscore-model google-bert/bert-base-uncased
