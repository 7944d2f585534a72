interactions:
- request:
    body: '{"model":"strictcall","messages":[{"role":"user","content":"Water is"}],"max_tokens":60,"temperature":0,"grammar":{"type":"lark","value":"start:
      \"wet\" | \"dry\""}}'
    headers: {}
    method: POST
    uri: http://127.0.0.1:8000/v1/chat/completions
  response:
    body:
      string: '{"id":"chatcmpl-64bbdf3981a951ecebd96f86","object":"chat.completion","created":1798196385,"model":"strictcall","choices":[{"index":0,"message":{"role":"assistant","content":"wet"},"logprobs":null,"finish_reason":"stop"}],"usage":{"prompt_tokens":32,"completion_tokens":2,"total_tokens":34,"prompt_tokens_details":{"cached_tokens":24},"completion_tokens_details":{"reasoning_tokens":0}},"timings":{"forward_passes":1,"forced_tokens":1,"prompt_ms":114.24323200026265,"generation_ms":0.9614119999241666}}'
    headers:
      content-length:
      - '501'
      content-type:
      - application/json
      date:
      - Fri, 25 Dec 2026 10:59:44 GMT
      server:
      - uvicorn
    status:
      code: 200
      message: OK
version: 1
