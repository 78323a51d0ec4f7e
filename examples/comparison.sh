# Functions shared by the two papers' scripts. Each script sets `output_directory`, `records`,
# `warm_start_flags` and `budget_flags`.
predictions=()

# run_sumtool ARGUMENTS...: run sumtool, letting a later flag override an earlier one of the same
# name. sumtool itself rejects a single-valued flag that has two values.
run_sumtool() {
    local arguments=() repeatable='^--(reward|components|field)(=|$)'
    while [ $# -gt 0 ]; do
        if [[ $1 != --* || $1 =~ $repeatable || " ${*:2} " != *" ${1%%=*}"[\ =]* ]]; then
            arguments+=("$1")
        elif [[ $1 != *=* && $2 != --* ]]; then
            shift # the overridden flag's value
        fi
        shift
    done
    sumtool "${arguments[@]}"
}

# write_if_missing FILE COMMAND...: sumtool writes atomically, so an existing FILE is complete.
write_if_missing() {
    [ -f "$1" ] || run_sumtool "${@:2}" -o "$1"
}

# train_model NAME TRAINER FLAGS...: a finished run returns immediately, and a stopped one resumes.
train_model() {
    run_sumtool "${@:2}" --out "$output_directory/$1" > /dev/null
}

# write_predictions NAME ARGUMENTS...: decode to NAME.jsonl, and append that path to `predictions`.
write_predictions() {
    write_if_missing "$output_directory/$1.jsonl" decode --system "$1" "${@:2}"
    predictions+=("$output_directory/$1.jsonl")
}

train_warm_start() {
    [ -f "$output_directory/warm/run.json" ] ||
        train_model warm pretrain "$records" "${warm_start_flags[@]}"
}

# train_from_warm_start NAME TRAINER FLAGS...
train_from_warm_start() {
    train_warm_start
    train_model "$1" "$2" "$output_directory/warm" "${budget_flags[@]}" "${@:3}"
}
