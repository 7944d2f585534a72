interactions:
- request:
    body: '{"model":"strictcall","messages":[{"role":"user","content":"Send 12 kettles
      to Lisbon"}],"max_tokens":80,"response_format":{"type":"json_schema","json_schema":{"name":"result","schema":{"properties":{"quantity":{"title":"Quantity","type":"integer"},"product":{"title":"Product","type":"string"},"city":{"title":"City","type":"string"}},"required":["quantity","product","city"],"title":"Order","type":"object"}}},"temperature":0}'
    headers: {}
    method: POST
    uri: http://127.0.0.1:8000/v1/chat/completions
  response:
    body:
      string: '{"id":"chatcmpl-7e664bb507c0df489acbcae4","object":"chat.completion","created":1798196381,"model":"strictcall","choices":[{"index":0,"message":{"role":"assistant","content":"{\"quantity\":
        12, \"product\": \"Kettles\", \"city\": \"Lisbon\"}"},"logprobs":null,"finish_reason":"stop"}],"usage":{"prompt_tokens":42,"completion_tokens":24,"total_tokens":66,"prompt_tokens_details":{"cached_tokens":0},"completion_tokens_details":{"reasoning_tokens":0}},"timings":{"forward_passes":14,"forced_tokens":10,"prompt_ms":623.9931999998589,"generation_ms":679.3109979998917}}'
    headers:
      content-length:
      - '564'
      content-type:
      - application/json
      date:
      - Fri, 25 Dec 2026 10:59:40 GMT
      server:
      - uvicorn
    status:
      code: 200
      message: OK
- request:
    body: '{"model":"strictcall","messages":[{"role":"user","content":"Send 12 kettles
      to Lisbon"}],"max_tokens":4,"response_format":{"type":"json_schema","json_schema":{"name":"result","schema":{"properties":{"quantity":{"title":"Quantity","type":"integer"},"product":{"title":"Product","type":"string"},"city":{"title":"City","type":"string"}},"required":["quantity","product","city"],"title":"Order","type":"object"}}},"temperature":0}'
    headers: {}
    method: POST
    uri: http://127.0.0.1:8000/v1/chat/completions
  response:
    body:
      string: '{"id":"chatcmpl-699681e709220c801d7bd8fc","object":"chat.completion","created":1798196383,"model":"strictcall","choices":[{"index":0,"message":{"role":"assistant","content":"{\"quantity\":
        "},"logprobs":null,"finish_reason":"length"}],"usage":{"prompt_tokens":42,"completion_tokens":4,"total_tokens":46,"prompt_tokens_details":{"cached_tokens":42},"completion_tokens_details":{"reasoning_tokens":0}},"timings":{"forward_passes":1,"forced_tokens":3,"prompt_ms":39.84208900055819,"generation_ms":0.15545099995506462}}'
    headers:
      content-length:
      - '515'
      content-type:
      - application/json
      date:
      - Fri, 25 Dec 2026 10:59:42 GMT
      server:
      - uvicorn
    status:
      code: 200
      message: OK
version: 1
