#!/bin/sh
# Runs clang-tidy on each of our C files that a configured build compiles.
set -eu
clang_tidy=$1 build=$2 jobs=$3
sed -n 's|^ *"file": "\(.*\.c\)",*$|\1|p' "$build/compile_commands.json" | sort -u |
    grep -v -F "/$build/" | tr '\n' '\0' | xargs -0 -n 4 -P "$jobs" "$clang_tidy" --quiet -p "$build"
