#!/bin/sh
# Runs $NGINX with the sanitizer runtime that an instrumented module needs.
# Reports go to standard error, which nginx points at its error log.

tools=$(dirname "$(realpath "$0")")

export LD_PRELOAD="${ASAN_RUNTIME:-$(gcc -print-file-name=libasan.so)}"
export ASAN_OPTIONS="detect_odr_violation=0:${ASAN_OPTIONS:-}"
export LSAN_OPTIONS="suppressions='$tools/lsan.supp':print_suppressions=0"
export UBSAN_OPTIONS=print_stacktrace=1

exec "${NGINX:-/usr/sbin/nginx}" "$@"
