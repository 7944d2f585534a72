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
      string: '{"choices":[{"finish_reason":"stop","index":0,"message":{"role":"assistant","content":"Paris"}}],"created":1798196364,"model":"starter","system_fingerprint":"b1-f5e6915","object":"chat.completion","usage":{"completion_tokens":2,"prompt_tokens":41,"total_tokens":43,"prompt_tokens_details":{"cached_tokens":24}},"id":"chatcmpl-6a5XmrRIfP8oeaZBNuOkwWfMFvNz5pa0","timings":{"cache_n":24,"prompt_n":17,"prompt_ms":191.899,"prompt_per_token_ms":11.288176470588235,"prompt_per_second":88.5882677867003,"predicted_n":2,"predicted_ms":47.491,"predicted_per_token_ms":47.491,"predicted_per_second":21.056621254553495}}'
    headers:
      access-control-allow-origin:
      - ''
      content-length:
      - '609'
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
        is Paris"}}],"created":1798196364,"model":"starter","system_fingerprint":"b1-f5e6915","object":"chat.completion","usage":{"completion_tokens":5,"prompt_tokens":41,"total_tokens":46,"prompt_tokens_details":{"cached_tokens":40}},"id":"chatcmpl-UnNI8gIlnWmZJH5RM4UDBCAk1vweoKsi","timings":{"cache_n":40,"prompt_n":1,"prompt_ms":48.859,"prompt_per_token_ms":48.859,"prompt_per_second":20.467058269714894,"predicted_n":5,"predicted_ms":192.73,"predicted_per_token_ms":48.1825,"predicted_per_second":20.754423286462927}}'
    headers:
      access-control-allow-origin:
      - ''
      content-length:
      - '604'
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
      did WW2 end?"}],"temperature":0,"grammar":"root ::= \"\" [I-Ii-i] [N-Nn-n] \"
      \" ([0-9]){4,4} \"\\x2E\" \"\""}'
    headers: {}
    method: POST
    uri: http://127.0.0.1:8000/v1/chat/completions
  response:
    body:
      string: 'data: {"choices":[{"finish_reason":null,"index":0,"delta":{"role":"assistant","content":null}}],"created":1798196365,"id":"chatcmpl-yfp1FC0EyjHLhIkvQIOBArt5xyTwQG9j","model":"starter","system_fingerprint":"b1-f5e6915","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"I"}}],"created":1798196365,"id":"chatcmpl-yfp1FC0EyjHLhIkvQIOBArt5xyTwQG9j","model":"starter","system_fingerprint":"b1-f5e6915","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"n"}}],"created":1798196365,"id":"chatcmpl-yfp1FC0EyjHLhIkvQIOBArt5xyTwQG9j","model":"starter","system_fingerprint":"b1-f5e6915","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" "}}],"created":1798196365,"id":"chatcmpl-yfp1FC0EyjHLhIkvQIOBArt5xyTwQG9j","model":"starter","system_fingerprint":"b1-f5e6915","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"1"}}],"created":1798196365,"id":"chatcmpl-yfp1FC0EyjHLhIkvQIOBArt5xyTwQG9j","model":"starter","system_fingerprint":"b1-f5e6915","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"9"}}],"created":1798196365,"id":"chatcmpl-yfp1FC0EyjHLhIkvQIOBArt5xyTwQG9j","model":"starter","system_fingerprint":"b1-f5e6915","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"4"}}],"created":1798196365,"id":"chatcmpl-yfp1FC0EyjHLhIkvQIOBArt5xyTwQG9j","model":"starter","system_fingerprint":"b1-f5e6915","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"5"}}],"created":1798196365,"id":"chatcmpl-yfp1FC0EyjHLhIkvQIOBArt5xyTwQG9j","model":"starter","system_fingerprint":"b1-f5e6915","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":"."}}],"created":1798196365,"id":"chatcmpl-yfp1FC0EyjHLhIkvQIOBArt5xyTwQG9j","model":"starter","system_fingerprint":"b1-f5e6915","object":"chat.completion.chunk"}


        data: {"choices":[{"finish_reason":"stop","index":0,"delta":{}}],"created":1798196365,"id":"chatcmpl-yfp1FC0EyjHLhIkvQIOBArt5xyTwQG9j","model":"starter","system_fingerprint":"b1-f5e6915","object":"chat.completion.chunk","timings":{"cache_n":24,"prompt_n":12,"prompt_ms":183.599,"prompt_per_token_ms":15.299916666666666,"prompt_per_second":65.35983311455945,"predicted_n":9,"predicted_ms":374.21,"predicted_per_token_ms":46.77625,"predicted_per_second":21.37837043371369}}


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
      x-accel-buffering:
      - 'no'
    status:
      code: 200
      message: OK
version: 1
