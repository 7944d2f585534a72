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
      string: '{"id":"chatcmpl-baeb460cf96fd160de309e09","object":"chat.completion","created":1798196383,"model":"strictcall","choices":[{"index":0,"message":{"role":"assistant","content":"Paris"},"logprobs":null,"finish_reason":"stop"}],"usage":{"prompt_tokens":41,"completion_tokens":1,"total_tokens":42,"prompt_tokens_details":{"cached_tokens":3},"completion_tokens_details":{"reasoning_tokens":0}},"timings":{"forward_passes":1,"forced_tokens":0,"prompt_ms":472.55586400024185,"generation_ms":0.6420639992938959}}'
    headers:
      content-length:
      - '502'
      content-type:
      - application/json
      date:
      - Fri, 25 Dec 2026 10:59:42 GMT
      server:
      - uvicorn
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
      string: '{"id":"chatcmpl-f7f8feea94321a2433ca7b78","object":"chat.completion","created":1798196383,"model":"strictcall","choices":[{"index":0,"message":{"role":"assistant","content":"It
        is Paris"},"logprobs":null,"finish_reason":"stop"}],"usage":{"prompt_tokens":41,"completion_tokens":3,"total_tokens":44,"prompt_tokens_details":{"cached_tokens":41},"completion_tokens_details":{"reasoning_tokens":0}},"timings":{"forward_passes":1,"forced_tokens":2,"prompt_ms":67.43526999980531,"generation_ms":0.6016279994582874}}'
    headers:
      content-length:
      - '508'
      content-type:
      - application/json
      date:
      - Fri, 25 Dec 2026 10:59:42 GMT
      server:
      - uvicorn
    status:
      code: 200
      message: OK
- request:
    body: '{"model":"strictcall","stream":true,"messages":[{"role":"user","content":"When
      did WW2 end?"}],"temperature":0,"grammar":"root ::= \"\" [I-Ii-i] [N-Nn-n] \"
      \" ([0-9]){4,4} \"\\x2E\" \"\""}'
    headers: {}
    method: POST
    uri: http://127.0.0.1:8000/v1/chat/completions
  response:
    body:
      string: 'data: {"id":"chatcmpl-219dd0c74bc5be1653765dea","object":"chat.completion.chunk","created":1798196384,"model":"strictcall","choices":[{"index":0,"delta":{"role":"assistant","content":"I"},"logprobs":null,"finish_reason":null}]}


        data: {"id":"chatcmpl-219dd0c74bc5be1653765dea","object":"chat.completion.chunk","created":1798196384,"model":"strictcall","choices":[{"index":0,"delta":{"content":"n"},"logprobs":null,"finish_reason":null}]}


        data: {"id":"chatcmpl-219dd0c74bc5be1653765dea","object":"chat.completion.chunk","created":1798196384,"model":"strictcall","choices":[{"index":0,"delta":{"content":"
        "},"logprobs":null,"finish_reason":null}]}


        data: {"id":"chatcmpl-219dd0c74bc5be1653765dea","object":"chat.completion.chunk","created":1798196384,"model":"strictcall","choices":[{"index":0,"delta":{"content":"1"},"logprobs":null,"finish_reason":null}]}


        data: {"id":"chatcmpl-219dd0c74bc5be1653765dea","object":"chat.completion.chunk","created":1798196384,"model":"strictcall","choices":[{"index":0,"delta":{"content":"9"},"logprobs":null,"finish_reason":null}]}


        data: {"id":"chatcmpl-219dd0c74bc5be1653765dea","object":"chat.completion.chunk","created":1798196384,"model":"strictcall","choices":[{"index":0,"delta":{"content":"4"},"logprobs":null,"finish_reason":null}]}


        data: {"id":"chatcmpl-219dd0c74bc5be1653765dea","object":"chat.completion.chunk","created":1798196384,"model":"strictcall","choices":[{"index":0,"delta":{"content":"5"},"logprobs":null,"finish_reason":null}]}


        data: {"id":"chatcmpl-219dd0c74bc5be1653765dea","object":"chat.completion.chunk","created":1798196384,"model":"strictcall","choices":[{"index":0,"delta":{"content":"."},"logprobs":null,"finish_reason":null}]}


        data: {"id":"chatcmpl-219dd0c74bc5be1653765dea","object":"chat.completion.chunk","created":1798196384,"model":"strictcall","choices":[{"index":0,"delta":{},"logprobs":null,"finish_reason":"stop"}],"usage":{"prompt_tokens":36,"completion_tokens":8,"total_tokens":44,"prompt_tokens_details":{"cached_tokens":24},"completion_tokens_details":{"reasoning_tokens":0}},"timings":{"forward_passes":6,"forced_tokens":2,"prompt_ms":189.2078600003515,"generation_ms":222.59344199937914}}


        data: [DONE]


        '
    headers:
      cache-control:
      - no-cache
      content-type:
      - text/event-stream; charset=utf-8
      date:
      - Fri, 25 Dec 2026 10:59:43 GMT
      server:
      - uvicorn
      transfer-encoding:
      - chunked
    status:
      code: 200
      message: OK
version: 1
