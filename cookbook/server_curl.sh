#!/bin/sh
# Requests to a running `strictcall serve granite embedder reranker`: sh server_curl.sh [BASE_URL]
# None names a model, so each goes to the first that is fit for it.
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
 "temperature": 0}
JSON

# JSON that matches a schema, through the Responses API.
post responses <<'JSON'
{"input": "Send 12 kettles to Lisbon",
 "text": {"format": {"type": "json_schema", "name": "order", "schema": {
   "type": "object", "properties": {"quantity": {"type": "integer"}}, "required": ["quantity"]}}},
 "temperature": 0}
JSON

# Anthropic's Messages API. The schema refuses 250, and the reply's "conflicts" says so.
# Without "on_conflict", a model that has to call and cannot gets a 422.
post messages <<'JSON'
{"messages": [{"role": "user", "content": "Order 250 kettles."}], "max_tokens": 100,
 "tools": [{"name": "order", "input_schema": {
   "type": "object", "properties": {"quantity": {"type": "integer", "maximum": 100}},
   "required": ["quantity"]}}],
 "tool_choice": {"type": "any"}, "on_conflict": "allow", "temperature": 0}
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
{"input": "A kettle", "instruction": "query: ", "encoding_format": "base64"}
JSON

# The passage that best answers a question.
post rerank <<'JSON'
{"query": "When does the shop open?", "top_n": 1, "return_documents": true,
 "documents": ["Returns are free.", "The shop opens at 8:15."]}
JSON
