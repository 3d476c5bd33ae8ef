#!/bin/bash
# Usage: run.sh NGINX MODULE DIR PORT
# Runs the nginx.conf beside this script in the foreground, with its files in
# DIR.

set -euo pipefail

nginx=$1
module=$(realpath "$2")
dir=$3
port=$4
url=http://127.0.0.1:$port

# A value from a .env file may come with spaces or a carriage return.
trim() {
    sed 's/^[[:space:]]*//; s/[[:space:]]*$//' <<< "$1"
}

# One word of nginx.conf, whatever the text holds.
quote() {
    local text=${1//\\/\\\\}
    printf '"%s"' "${text//\"/\\\"}"
}

base_url=$(trim "${OPENAI_BASE_URL:-}")
key=$(trim "${OPENAI_API_KEY:-}")
model=$(trim "${OPENAI_MODEL:-}")

# Before any file is touched: they may belong to the one that is running.
if (: < "/dev/tcp/127.0.0.1/$port") 2> /dev/null; then
    echo "Port $port is in use.  Try: make run PORT=$((port + 1))" >&2
    exit 1
fi

umask 077
mkdir -p "$dir"
cp "$(dirname "$0")/nginx.conf" "$dir"
cd "$dir"
rm -f key

echo "load_module $(quote "$module");" > module.conf
echo "listen 127.0.0.1:$port;" > listen.conf

# The default user for workers may not be able to enter this directory.
[ "$(id -u)" != 0 ] || echo "user root;" >> module.conf

if [ -z "$base_url" ]; then
    backend="a demo backend.
For a real model, set OPENAI_BASE_URL, OPENAI_API_KEY and OPENAI_MODEL"
    echo "a2a_gateway /demo/v1;" > gateway.conf

else
    backend="$base_url, model ${model:-auto (OPENAI_MODEL is not set)}"
    options=

    if [ -n "$key" ]; then
        printf %s "$key" > key
        options=" key=file:key auth=key"
    fi

    {
        echo "a2a_gateway $(quote "$base_url")$options;"
        echo "a2a_default_model $(quote "${model:-auto}");"
    } > gateway.conf
fi

command=("$nginx" -p "$PWD/" -c nginx.conf -e stderr)

# Fail before the banner.  A test run exits without freeing its memory.
ASAN_OPTIONS=detect_leaks=0 "${command[@]}" -t -q

cat << END

The agent is at $url/a2a and answers from $backend.

  curl $url/a2a/message:send -d '{"message":{"messageId":"1","role":"ROLE_USER","parts":[{"text":"Hello"}]}}'

For a stream, use "message:stream" and curl -N.

The skill "support" calls tools, and asks before a refund.  Try it in the
dashboard's playground, or send this, and then "yes" with the task's id:

  curl $url/a2a/skills/support/message:send -d '{"message":{"messageId":"1","role":"ROLE_USER","parts":[{"text":"Please refund order 7"}]}}'
  curl $url/a2a/skills/support/message:send -d '{"message":{"messageId":"2","role":"ROLE_USER","parts":[{"text":"yes"}],"taskId":"TASK_ID"}}'

Dashboard:  $url/api/a2a/dashboard
Agent card: $url/.well-known/agent-card.json
Stop with Ctrl-C.

END

exec "${command[@]}"
