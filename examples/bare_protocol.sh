#!/bin/sh
# The bare protocol with curl: identify y+ = 0.9 y + 0.1 u, which awk plays.
#
#   excite serve
#   sh examples/bare_protocol.sh
set -eu
export LC_ALL=C # A decimal point from awk, in any locale.

call() { # PATH [JSON]
    curl --silent --show-error --fail-with-body "${EXCITE_URL:-http://127.0.0.1:8750}/v1/$1" \
        --header "Authorization: Bearer ${EXCITE_TOKEN:-}" \
        --header "Content-Type: application/json" ${2:+--data "$2"}
}

member() { # NAME: the first plain value of that name. Use jq where you have it.
    grep -o "\"$1\":[^,}]*" | head -n 1 | cut -d : -f 2 | tr -d '"[]'
}

id=$(call sessions '{
    "name": "curl example",
    "dt": 1,
    "inputs": [{"name": "u", "min": -1, "max": 1}],
    "outputs": [{"name": "y"}],
    "stop": {"max_samples": 100}
}' | member id)
[ -n "$id" ]

seq=0 x=0 y=0 u=0 state=running
while [ "$state" = running ] || [ "$state" = stopping ]; do
    # Send this tick's measurement, with the input that acted since the last. Get the next input.
    reply=$(call "sessions/$id/steps" "{\"seq\": $seq, \"y\": [$y], \"applied\": [$u]}")
    [ "$seq" -ge 3 ] || echo "$reply"
    u=$(echo "$reply" | member u)
    state=$(echo "$reply" | member state)

    x=$(awk -v x="$x" -v u="$u" 'BEGIN { print 0.9 * x + 0.1 * u }')
    y=$(awk -v x="$x" -v k="$seq" 'BEGIN { srand(7919 * k * k + 1); print x + 0.002 * (rand() - 0.5) }')
    seq=$((seq + 1))
done

model=$(call "sessions/$id/model")
echo "$state after $seq samples"
echo "pole: $(echo "$model" | grep -o '"poles":[^}]*' | member real)"
echo "gain: $(echo "$model" | member gain)"
