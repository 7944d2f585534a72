#!/bin/sh
# Requests to a running `strictcall serve MODEL`: sh server_curl.sh [BASE_URL]
set -e
url=${1:-http://127.0.0.1:8000/v1}

post() {
  curl --silent --show-error --fail-with-body --no-buffer "$url/$1" \
    --header 'Content-Type: application/json' \
    --header "Authorization: Bearer $STRICTCALL_API_KEY" --data @-
  echo
}

# A tool call.
post chat/completions <<'JSON'
{"messages": [{"role": "user", "content": "What is the weather in Lisbon?"}],
 "tools": [{"type": "function", "function": {
   "name": "get_weather",
   "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}}}],
 "tool_choice": {"type": "function", "function": {"name": "get_weather"}}, "temperature": 0}
JSON

# JSON that matches a schema.
post chat/completions <<'JSON'
{"messages": [{"role": "user", "content": "Send 12 kettles to Lisbon"}],
 "response_format": {"type": "json_schema", "json_schema": {"name": "order", "schema": {
   "type": "object", "properties": {"quantity": {"type": "integer"}}, "required": ["quantity"]}}},
 "temperature": 0}
JSON

# A regex, streamed.
post chat/completions <<'JSON'
{"messages": [{"role": "user", "content": "When did the Second World War end?"}],
 "grammar": {"type": "regex", "value": "In \\d{4}\\."}, "stream": true}
JSON

# A raw prompt with a GBNF grammar.
post completions <<'JSON'
{"prompt": "The capital of France is", "grammar": "root ::= \" Paris\" | \" Madrid\""}
JSON

# An embedding.
post embeddings <<'JSON'
{"input": "A kettle", "encoding_format": "base64"}
JSON
