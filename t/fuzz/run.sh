#!/bin/sh
# Usage: run.sh FUZZ.so DIRECTORY TARGET [LIBFUZZER_OPTION ...]
# Runs one target inside nginx.  DIRECTORY/TARGET keeps its corpus, its log and
# any input that broke it.

set -eu

module=$(realpath "$1")
runner=$(realpath "$(dirname "$0")/../unit/run.sh")
export FUZZ_TARGET="$3"

mkdir -p "$2/$FUZZ_TARGET/corpus"
cd "$2/$FUZZ_TARGET"
cp "${module%.so}.dict" words
shift 3

export FUZZ_OPTIONS="-dict=words -max_len=4096 -timeout=25 $* corpus"

if ! "$runner" "$module" > log 2>&1 || ! grep -q '^Done' log; then
    grep -Eav '^([#"]|INFO|	NEW_FUNC)' log | tail -n 60
    echo "$FUZZ_TARGET failed; see $PWD"
    exit 1
fi

echo "$FUZZ_TARGET: $(grep -a '^#.*DONE' log | tr -s '\t ' ' ')"
