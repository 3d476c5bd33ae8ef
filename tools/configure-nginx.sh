#!/bin/bash
# Usage: configure-nginx.sh NGINX_SRC DIR NGINX [CONFIGURE_ARGUMENT ...]
# Runs nginx's configure in DIR, with this module, leaving NGINX_SRC untouched.
# The features are those of the binary NGINX, so that the module loads in it;
# with an empty NGINX they are the ones that the tests use.

set -euo pipefail

source_dir=$(realpath "$1")
dir=$2
nginx=$3
shift 3

if [ ! -f "$source_dir/auto/module" ]; then
    echo "NGINX_SRC: no nginx source in $source_dir" >&2
    exit 1
fi

if [ -f "$source_dir/conf_flags" ]; then
    # shellcheck source=/dev/null
    . "$source_dir/conf_flags"

elif [ -n "$nginx" ]; then
    # An option with a value is a path or a dynamic module, not a feature.
    mapfile -t NGX_CONF_FLAGS < <("$nginx" -V 2>&1 | tr ' ' '\n' \
                                  | grep -E '^--with(out)?-[a-z0-9_-]+$')

else
    NGX_CONF_FLAGS=(--with-compat --with-debug --with-threads
                    --with-http_{ssl,v2,realip,auth_request,sub}_module
                    --with-http_{stub_status,gunzip}_module)
fi

configure=$source_dir/configure
[ -f "$configure" ] || configure=$source_dir/auto/configure

rm -rf "$dir"
mkdir -p "$dir"
ln -s "$source_dir"/{auto,src} "$dir"

# configure cannot take a path with spaces, and a relative one has none.
module=$(realpath --relative-to="$dir" .)
cd "$dir"

if ! sh "$configure" "${NGX_CONF_FLAGS[@]}" --add-dynamic-module="$module" \
        "$@" > configure.log 2>&1
then
    tail -n 8 configure.log >&2
    exit 1
fi
