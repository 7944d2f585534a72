interactions:
- request:
    body: '{"model":"llama_server","messages":[{"role":"user","content":"What is the
      capital of France? Name the city."}],"temperature":0,"grammar":"root ::= \"Paris\"
      | \"Madrid\""}'
    headers: {}
    method: POST
    uri: http://127.0.0.1:8000/v1/chat/completions
  response:
    body:
      string: '{"choices":[{"finish_reason":"stop","index":0,"message":{"role":"assistant","content":"Paris"}}],"created":1798675891,"model":"starter","system_fingerprint":"b1-3c585b3","object":"chat.completion","usage":{"completion_tokens":2,"prompt_tokens":41,"total_tokens":43,"prompt_tokens_details":{"cached_tokens":0}},"id":"chatcmpl-iaPodvMB5h9CeAwSevOMsqwlZuX7ZMSB","timings":{"cache_n":0,"prompt_n":41,"prompt_ms":374.368,"prompt_per_token_ms":9.130926829268292,"prompt_per_second":109.51790751346269,"predicted_n":2,"predicted_ms":38.858,"predicted_per_token_ms":19.429,"predicted_per_second":51.469452879715895}}'
    headers:
      access-control-allow-origin:
      - ''
      content-length:
      - '608'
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
    body: '{"model":"llama_server","messages":[{"role":"user","content":"What is the
      capital of France? Name the city."}],"temperature":0,"top_k":5,"grammar":"root
      ::= \"It is \" (\"Paris\" | \"Madrid\")"}'
    headers: {}
    method: POST
    uri: http://127.0.0.1:8000/v1/chat/completions
  response:
    body:
      string: '{"choices":[{"finish_reason":"stop","index":0,"message":{"role":"assistant","content":"It
        is Paris"}}],"created":1798675891,"model":"starter","system_fingerprint":"b1-3c585b3","object":"chat.completion","usage":{"completion_tokens":5,"prompt_tokens":41,"total_tokens":46,"prompt_tokens_details":{"cached_tokens":40}},"id":"chatcmpl-W1kHi0zkv2DnVDKVqq9Q2rS1fyaL80a8","timings":{"cache_n":40,"prompt_n":1,"prompt_ms":34.75,"prompt_per_token_ms":34.75,"prompt_per_second":28.776978417266186,"predicted_n":5,"predicted_ms":136.871,"predicted_per_token_ms":27.374200000000002,"predicted_per_second":36.530747930533124}}'
    headers:
      access-control-allow-origin:
      - ''
      content-length:
      - '614'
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
    body: '{"model":"llama_server","stream":true,"messages":[{"role":"user","content":"When
      did WW2 end?"}],"temperature":0,"grammar":"root ::= [I-Ii-i] [N-Nn-n] \" \"
      ([0-9]){4,4} \"\\x2E\""}'
    headers: {}
    method: POST
    uri: http://127.0.0.1:8000/v1/chat/completions
  response:
    body:
      string: 'data: {"choices":[{"finish_reason":null,"index":0,"delta":{"role":"assistant","content":null}}],"created":1798675891,"id":"chatcmpl-0YViiVKFAvhZUcIUBbB8PaKNkR2wIHNb","model":"starter","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"I"}}],"created":1798675891,"id":"chatcmpl-0YViiVKFAvhZUcIUBbB8PaKNkR2wIHNb","model":"starter","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"n"}}],"created":1798675891,"id":"chatcmpl-0YViiVKFAvhZUcIUBbB8PaKNkR2wIHNb","model":"starter","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" "}}],"created":1798675891,"id":"chatcmpl-0YViiVKFAvhZUcIUBbB8PaKNkR2wIHNb","model":"starter","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"1"}}],"created":1798675891,"id":"chatcmpl-0YViiVKFAvhZUcIUBbB8PaKNkR2wIHNb","model":"starter","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"9"}}],"created":1798675891,"id":"chatcmpl-0YViiVKFAvhZUcIUBbB8PaKNkR2wIHNb","model":"starter","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"4"}}],"created":1798675892,"id":"chatcmpl-0YViiVKFAvhZUcIUBbB8PaKNkR2wIHNb","model":"starter","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"5"}}],"created":1798675892,"id":"chatcmpl-0YViiVKFAvhZUcIUBbB8PaKNkR2wIHNb","model":"starter","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"."}}],"created":1798675892,"id":"chatcmpl-0YViiVKFAvhZUcIUBbB8PaKNkR2wIHNb","model":"starter","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":"stop","index":0,"delta":{}}],"created":1798675892,"id":"chatcmpl-0YViiVKFAvhZUcIUBbB8PaKNkR2wIHNb","model":"starter","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk","timings":{"cache_n":24,"prompt_n":12,"prompt_ms":247.003,"prompt_per_token_ms":20.583583333333333,"prompt_per_second":48.582405881709946,"predicted_n":9,"predicted_ms":251.732,"predicted_per_token_ms":27.970222222222223,"predicted_per_second":35.752308010105985}}


        data: [DONE]


        '
    headers:
      access-control-allow-origin:
      - ''
      content-type:
      - text/event-stream
      keep-alive:
      - timeout=5, max=100
      server:
      - llama.cpp
      transfer-encoding:
      - chunked
    status:
      code: 200
      message: OK
version: 1
