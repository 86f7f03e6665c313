#!/bin/sh
# Runs clang-tidy on each of our C files that a configured build compiles. Its analyzer follows
# the paths through a function for at most `nodes` steps.
set -eu
clang_tidy=$1 build=$2 jobs=$3 nodes=$4
sed -n 's|^ *"file": "\(.*\.c\)",*$|\1|p' "$build/compile_commands.json" | sort -u |
    grep -v -F "/$build/" | tr '\n' '\0' | xargs -0 -n 4 -P "$jobs" "$clang_tidy" --quiet -p "$build" \
    --extra-arg=-Xclang --extra-arg=-analyzer-config --extra-arg=-Xclang --extra-arg=max-nodes="$nodes"
