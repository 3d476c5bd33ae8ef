#!/bin/sh
# Usage: embed.sh FILE OUTPUT
# Writes FILE as comma-separated byte values, to #include in a C array.

set -eu

od -A n -v -t u1 "$1" > "$2.tmp"
sed -e 's/^ *//' -e 's/[0-9][0-9]*/&,/g' "$2.tmp" > "$2"
rm "$2.tmp"
