interactions:
- request:
    body: '{"model":"llama_server","messages":[{"role":"user","content":"Water is"}],"max_tokens":60,"temperature":0,"grammar":{"type":"lark","value":"start:
      \"wet\" | \"dry\""}}'
    headers: {}
    method: POST
    uri: http://127.0.0.1:8000/v1/chat/completions
  response:
    body:
      string: '{"choices":[{"finish_reason":"length","index":0,"message":{"role":"assistant","content":"Water
        is a liquid substance that is composed of hydrogen and oxygen atoms. It is
        a vital component of the Earth''s atmosphere, making up about 70% of its mass.
        Water is essential for life on Earth, as it is the primary component of the
        Earth''s oceans, lakes, rivers,"}}],"created":1798196368,"model":"starter","system_fingerprint":"b1-f5e6915","object":"chat.completion","usage":{"completion_tokens":60,"prompt_tokens":32,"total_tokens":92,"prompt_tokens_details":{"cached_tokens":24}},"id":"chatcmpl-GUYsco5fQnxVWnjy7Wtp8xvxD11lzdz7","timings":{"cache_n":24,"prompt_n":8,"prompt_ms":112.089,"prompt_per_token_ms":14.011125,"prompt_per_second":71.37185629276736,"predicted_n":60,"predicted_ms":2093.372,"predicted_per_token_ms":35.4808813559322,"predicted_per_second":28.184192776057007}}'
    headers:
      access-control-allow-origin:
      - ''
      content-length:
      - '876'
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
