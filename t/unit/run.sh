#!/bin/sh
# Usage: run.sh TEST.so
# Runs one unit test's module inside nginx.

exec "${TEST_NGINX_BINARY:-/usr/sbin/nginx}" -t -q -e stderr -c /dev/null \
    -g "load_module \"$(realpath "$1")\"; unit_run;"
