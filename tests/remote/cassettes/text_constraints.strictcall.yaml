interactions:
- request:
    body: '{"model":"strictcall","messages":[{"role":"user","content":"What is the
      capital of France? Name the city."}],"temperature":0,"grammar":"root ::= \"Paris\"
      | \"Madrid\""}'
    headers: {}
    method: POST
    uri: http://127.0.0.1:8000/v1/chat/completions
  response:
    body:
      string: '{"id":"chatcmpl-f47f326bbf2269cfd56d0611","object":"chat.completion","created":1798675886,"model":"strictcall","choices":[{"index":0,"message":{"role":"assistant","content":"Paris"},"logprobs":null,"finish_reason":"stop"}],"usage":{"prompt_tokens":41,"completion_tokens":1,"total_tokens":42,"prompt_tokens_details":{"cached_tokens":0},"completion_tokens_details":{"reasoning_tokens":0}},"timings":{"forward_passes":1,"forced_tokens":0,"prompt_ms":122.70716600005471,"generation_ms":0.6947469998976885}}'
    headers:
      content-length:
      - '502'
      content-type:
      - application/json
      date:
      - Thu, 31 Dec 2026 00:11:25 GMT
      request-id:
      - req_b5142577c3e12f49
      server:
      - uvicorn
      x-request-id:
      - req_b5142577c3e12f49
    status:
      code: 200
      message: OK
- request:
    body: '{"model":"strictcall","messages":[{"role":"user","content":"What is the
      capital of France? Name the city."}],"temperature":0,"top_k":5,"grammar":"root
      ::= \"It is \" (\"Paris\" | \"Madrid\")"}'
    headers: {}
    method: POST
    uri: http://127.0.0.1:8000/v1/chat/completions
  response:
    body:
      string: '{"id":"chatcmpl-2b96dc1659a055cd4daaacd3","object":"chat.completion","created":1798675886,"model":"strictcall","choices":[{"index":0,"message":{"role":"assistant","content":"It
        is Paris"},"logprobs":null,"finish_reason":"stop"}],"usage":{"prompt_tokens":41,"completion_tokens":3,"total_tokens":44,"prompt_tokens_details":{"cached_tokens":41},"completion_tokens_details":{"reasoning_tokens":0}},"timings":{"forward_passes":1,"forced_tokens":2,"prompt_ms":29.608711000037147,"generation_ms":0.5472870000176044}}'
    headers:
      content-length:
      - '509'
      content-type:
      - application/json
      date:
      - Thu, 31 Dec 2026 00:11:26 GMT
      request-id:
      - req_5cfa798cd600067e
      server:
      - uvicorn
      x-request-id:
      - req_5cfa798cd600067e
    status:
      code: 200
      message: OK
- request:
    body: '{"model":"strictcall","stream":true,"messages":[{"role":"user","content":"When
      did WW2 end?"}],"temperature":0,"grammar":"root ::= [I-Ii-i] [N-Nn-n] \" \"
      ([0-9]){4,4} \"\\x2E\""}'
    headers: {}
    method: POST
    uri: http://127.0.0.1:8000/v1/chat/completions
  response:
    body:
      string: 'data: {"id":"chatcmpl-ce32e4fc11812426ffc2b55c","object":"chat.completion.chunk","created":1798675886,"model":"strictcall","choices":[{"index":0,"delta":{"role":"assistant","content":"I"},"logprobs":null,"finish_reason":null}]}


        data: {"id":"chatcmpl-ce32e4fc11812426ffc2b55c","object":"chat.completion.chunk","created":1798675886,"model":"strictcall","choices":[{"index":0,"delta":{"content":"n"},"logprobs":null,"finish_reason":null}]}


        data: {"id":"chatcmpl-ce32e4fc11812426ffc2b55c","object":"chat.completion.chunk","created":1798675886,"model":"strictcall","choices":[{"index":0,"delta":{"content":"
        "},"logprobs":null,"finish_reason":null}]}


        data: {"id":"chatcmpl-ce32e4fc11812426ffc2b55c","object":"chat.completion.chunk","created":1798675886,"model":"strictcall","choices":[{"index":0,"delta":{"content":"1"},"logprobs":null,"finish_reason":null}]}


        data: {"id":"chatcmpl-ce32e4fc11812426ffc2b55c","object":"chat.completion.chunk","created":1798675886,"model":"strictcall","choices":[{"index":0,"delta":{"content":"9"},"logprobs":null,"finish_reason":null}]}


        data: {"id":"chatcmpl-ce32e4fc11812426ffc2b55c","object":"chat.completion.chunk","created":1798675886,"model":"strictcall","choices":[{"index":0,"delta":{"content":"4"},"logprobs":null,"finish_reason":null}]}


        data: {"id":"chatcmpl-ce32e4fc11812426ffc2b55c","object":"chat.completion.chunk","created":1798675886,"model":"strictcall","choices":[{"index":0,"delta":{"content":"5"},"logprobs":null,"finish_reason":null}]}


        data: {"id":"chatcmpl-ce32e4fc11812426ffc2b55c","object":"chat.completion.chunk","created":1798675886,"model":"strictcall","choices":[{"index":0,"delta":{"content":"."},"logprobs":null,"finish_reason":null}]}


        data: {"id":"chatcmpl-ce32e4fc11812426ffc2b55c","object":"chat.completion.chunk","created":1798675886,"model":"strictcall","choices":[{"index":0,"delta":{},"logprobs":null,"finish_reason":"stop"}],"usage":{"prompt_tokens":36,"completion_tokens":8,"total_tokens":44,"prompt_tokens_details":{"cached_tokens":24},"completion_tokens_details":{"reasoning_tokens":0}},"timings":{"forward_passes":6,"forced_tokens":2,"prompt_ms":54.14850200008914,"generation_ms":73.03770499993334}}


        data: [DONE]


        '
    headers:
      cache-control:
      - no-cache
      content-type:
      - text/event-stream; charset=utf-8
      date:
      - Thu, 31 Dec 2026 00:11:26 GMT
      request-id:
      - req_ce4be4bc4af96c30
      server:
      - uvicorn
      transfer-encoding:
      - chunked
      x-accel-buffering:
      - 'no'
      x-request-id:
      - req_ce4be4bc4af96c30
    status:
      code: 200
      message: OK
version: 1
