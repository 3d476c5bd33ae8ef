#!/bin/sh
# Runs $ASAN_NGINX with the sanitizer runtime that an instrumented module needs.
# Reports go to standard error, which nginx points at its error log.

export LD_PRELOAD="${ASAN_RUNTIME:-$(gcc -print-file-name=libasan.so)}"

preload=$(dirname "${TEST_NGINX_LOAD_MODULES:-.}")/preload.so
[ ! -e "$preload" ] || LD_PRELOAD="$LD_PRELOAD $preload"

export ASAN_OPTIONS="detect_odr_violation=0:${ASAN_OPTIONS:-}"
export UBSAN_OPTIONS=print_stacktrace=1

exec "${ASAN_NGINX:-/usr/sbin/nginx}" "$@"
