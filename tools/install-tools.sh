#!/bin/sh
# Usage: install-tools.sh NAME requirements.txt|package-lock.json
# Makes build/NAME a Python virtual environment, or a directory with
# node_modules, that holds exactly the pinned versions.  Clones that set
# A2A_TOOLS_DIR to the same directory share one copy.

set -eu

name=$1
pins=$2

mkdir -p build "${A2A_TOOLS_DIR:=build/tools}"
dir=$(realpath "$A2A_TOOLS_DIR")/$name-$(cksum < "$pins" | cut -d ' ' -f 1)

exec 9> "$dir.lock"
flock 9

if [ ! -e "$dir/complete" ]; then
    echo "Installing $pins"
    rm -rf "$dir"

    case $pins in
        *.txt)
            python3 -m venv "$dir"
            "$dir/bin/python" -m pip install -q -r "$pins"
        ;;

        *)
            mkdir "$dir"
            cp "$pins" "${pins%-lock.json}.json" "$dir"
            (cd "$dir" && npm ci --ignore-scripts --no-audit --no-fund)
        ;;
    esac

    touch "$dir/complete"
fi

[ "$(readlink "build/$name")" = "$dir" ] || ln -sfn "$dir" "build/$name"
