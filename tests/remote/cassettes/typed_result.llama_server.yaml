interactions:
- request:
    body: '{"model":"llama_server","messages":[{"role":"user","content":"Send 12 kettles
      to Lisbon"}],"max_tokens":80,"response_format":{"type":"json_schema","json_schema":{"name":"result","schema":{"properties":{"quantity":{"title":"Quantity","type":"integer"},"product":{"title":"Product","type":"string"},"city":{"title":"City","type":"string"}},"required":["quantity","product","city"],"title":"Order","type":"object"}}},"temperature":0}'
    headers: {}
    method: POST
    uri: http://127.0.0.1:8000/v1/chat/completions
  response:
    body:
      string: '{"choices":[{"finish_reason":"stop","index":0,"message":{"role":"assistant","content":"{\n  \"quantity\":
        12,\n  \"product\": \"12\",\n  \"city\": \"Lisbon\"\n}"}}],"created":1798196363,"model":"starter","system_fingerprint":"b1-f5e6915","object":"chat.completion","usage":{"completion_tokens":44,"prompt_tokens":39,"total_tokens":83,"prompt_tokens_details":{"cached_tokens":0}},"id":"chatcmpl-q5yws9d10aNGGJsG48zWUTIG1bgVjA0O","timings":{"cache_n":0,"prompt_n":39,"prompt_ms":389.357,"prompt_per_token_ms":9.983512820512821,"prompt_per_second":100.16514407086555,"predicted_n":44,"predicted_ms":1419.601,"predicted_per_token_ms":33.013976744186046,"predicted_per_second":30.290201260776794}}'
    headers:
      access-control-allow-origin:
      - ''
      content-length:
      - '692'
      content-type:
      - application/json; charset=utf-8
      keep-alive:
      - timeout=5, max=100
      server:
      - llama.cpp
    status:
      code: 200
      message: OK
- request:
    body: '{"model":"llama_server","messages":[{"role":"user","content":"Send 12 kettles
      to Lisbon"}],"max_tokens":4,"response_format":{"type":"json_schema","json_schema":{"name":"result","schema":{"properties":{"quantity":{"title":"Quantity","type":"integer"},"product":{"title":"Product","type":"string"},"city":{"title":"City","type":"string"}},"required":["quantity","product","city"],"title":"Order","type":"object"}}},"temperature":0}'
    headers: {}
    method: POST
    uri: http://127.0.0.1:8000/v1/chat/completions
  response:
    body:
      string: '{"choices":[{"finish_reason":"length","index":0,"message":{"role":"assistant","content":"{"}}],"created":1798196363,"model":"starter","system_fingerprint":"b1-f5e6915","object":"chat.completion","usage":{"completion_tokens":4,"prompt_tokens":39,"total_tokens":43,"prompt_tokens_details":{"cached_tokens":38}},"id":"chatcmpl-rjD2qRO1blN176ngMQS61cuX7NqqVWDr","timings":{"cache_n":38,"prompt_n":1,"prompt_ms":51.763,"prompt_per_token_ms":51.763,"prompt_per_second":19.31881846106292,"predicted_n":4,"predicted_ms":115.811,"predicted_per_token_ms":38.60366666666667,"predicted_per_second":25.904275068862198}}'
    headers:
      access-control-allow-origin:
      - ''
      content-length:
      - '606'
      content-type:
      - application/json; charset=utf-8
      keep-alive:
      - timeout=5, max=100
      server:
      - llama.cpp
    status:
      code: 200
      message: OK
version: 1
