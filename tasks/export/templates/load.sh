#!/bin/sh
# Loads the index {{ index }}, and points the alias {{ alias }} at it once every item is in.
# It is safe to run again. Options after the URL go to curl, such as --netrc or --cacert FILE.
set -eu
[ $# -ge 1 ] || { echo "usage: sh load.sh URL [CURL OPTION]..." >&2; exit 2; }
url=${1%/}
shift
here=$(dirname "$0")
index={{ index }}
alias={{ alias }}
items={{ items }}

fail() { echo "$*" >&2; exit 1; }
call() {
    reply=$(curl --silent --show-error --fail-with-body --header "Content-Type: $type" "$@") || fail "$reply"
}
complete() {
    call "$@" --request POST "$url/$index/_refresh"
    call "$@" "$url/$index/_count?filter_path=count"
    [ "$reply" = "{\"count\":$items}" ]
}

type=application/json
call "$@" "$url/_cat/aliases/$alias?h=index"
if printf '%s' "$reply" | grep -Evq "^$alias-{{ any_id }} *\$"; then
    fail "The alias $alias is on an index that clicktower did not make. Export with another --alias."
fi
call "$@" "$url/$index?ignore_unavailable=true&filter_path=*.mappings._meta"
[ "$reply" != "{}" ] || call "$@" --request PUT --data-binary "@$here/mapping.json" "$url/$index"

if ! complete "$@"; then
    type=application/x-ndjson
    for file in "$here"/bulk/*.ndjson; do
        # A bulk request answers 200 even when some of its items fail.
        call "$@" --data-binary "@$file" "$url/$index/_bulk?filter_path=errors,items.*.error"
        [ "$reply" = '{"errors":false}' ] || fail "$file: $(printf '%.1000s' "$reply")"
    done
    type=application/json
    complete "$@" || fail "$index should have $items items, and has $reply. The alias was not moved."
fi
call "$@" --data-binary "@$here/alias.json" "$url/_aliases"
echo "$alias now searches $index"
