#!/bin/sh
# Builds the fuzzers and runs them side by side. Exits 1 on a finding, which is kept in build/fuzz.
#
#   fuzz/run.sh [SECONDS [PARSER...]]
#
# Needs Clang with libFuzzer, and a $PYTHON with numpy and safetensors to write the seeds.
set -eu

root=$(cd "$(dirname "$0")/.." && pwd)
build=$root/build/fuzz
seconds=${1:-600}
[ $# -gt 1 ] && shift || set -- json safetensors index npy npz torch_archive torch_index report secrets origins record

cmake -S "$root" -B "$build" -DCMAKE_C_COMPILER="${CLANG:-clang}" -DCMAKE_BUILD_TYPE=Debug \
    -DCMAKE_C_FLAGS="-O1 -fsanitize=fuzzer-no-link" -DGRADSAN_SANITIZE=ON -DGRADSAN_FUZZ=ON
cmake --build "$build" --target fuzzers
mkdir -p "$build/work"
cd "$build/work"
"${PYTHON:-python3}" "$root/fuzz/seeds.py"

jobs=
for parser; do
    GRADSAN_THREADS=1 "$build/fuzz_$parser" "corpus/$parser" -dict=words.dict -timeout=60 \
        -max_total_time="$seconds" -print_final_stats=1 -artifact_prefix="$build/$parser-" \
        >"$build/$parser.log" 2>&1 &
    jobs="$jobs $!"
done

status=0
for job in $jobs; do
    if wait "$job"; then
        echo "$1: no finding. $(grep '^Done' "$build/$1.log")"
    else
        echo "$1: FINDING, see $build/$1.log"
        status=1
    fi
    shift
done
exit $status
