#!/bin/sh
# Usage: install.sh rust|go|js|python|litellm
# Installs or builds one of the other servers, at its pinned versions, as
# build/bench-NAME.  Clones that set A2A_TOOLS_DIR to the same directory share
# one copy.

set -eu

name=$1
peers=t/bench/peers

case $name in
    js)
        tools/install-packages.sh node:nodejs npm:npm
        exec tools/install-tools.sh bench-js $peers/package-lock.json
    ;;

    python)
        exec tools/install-tools.sh bench-python $peers/sdk-requirements.txt
    ;;

    litellm)
        exec tools/install-tools.sh bench-litellm \
            $peers/litellm-requirements.txt
    ;;

    rust) compiler=cargo least="Rust 1.85" ;;
    go) compiler=go least="Go 1.26" ;;
esac

mkdir -p build "${A2A_TOOLS_DIR:=build/tools}"
dir=$(realpath "$A2A_TOOLS_DIR")/bench-$name
server=$dir/server-$(cat "$peers/$name"/* | cksum | cut -d ' ' -f 1)

exec 9> "$dir.lock"
flock 9

if [ ! -e "$server" ]; then
    if ! command -v "$compiler" > /dev/null; then
        echo "The $name row needs $least or later, newer than Debian 12's." >&2
        exit 1
    fi

    echo "Building $peers/$name"

    if [ "$name" = rust ]; then
        nice cargo build --release --locked --jobs 1 --target-dir "$dir" \
            --manifest-path $peers/rust/Cargo.toml
        cp "$dir/release/server" "$server"
    else
        GOTOOLCHAIN=local nice go build -C $peers/go -p 1 -o "$server"
    fi
fi

ln -sfn "$server" "build/bench-$name"
