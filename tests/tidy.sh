#!/bin/sh
# Runs clang-tidy on each of our files that a configured build compiles: tidy.sh BUILD JOBS
set -eu
sed -n 's|^ *"file": "\(.*\.c\)",*$|\1|p' "$1/compile_commands.json" | sort -u |
    grep -v -F "/$1/" | tr '\n' '\0' | xargs -0 -n 4 -P "$2" clang-tidy --quiet -p "$1"
