# A start for your own server. Set the address, then: benchbook run endpoint
families:
  - name: mine
    targets:
      - name: my-server
        url: localhost:8000
        # model: Qwen/Qwen3-8B      # if the server has several
        # api_key_env: MY_API_KEY   # the variable's name, never the key
scenarios:
  - {notebook: concurrency, input_tokens: 256, output_tokens: 128, concurrency: [1, 8, 32]}
