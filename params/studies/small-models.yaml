# Is the larger model worth it? One factor at a time, from 512 tokens in and 64 out, one stream, greedy and cold.
families: [qwen3-small]
scenarios:
  - {notebook: concurrency, name: length, input_tokens: [128, 512, 2048], output_tokens: 64, concurrency: 1, requests: 170, restart: each_repeat}
  - {notebook: concurrency, name: load, input_tokens: 512, output_tokens: 64, concurrency: [1, 16, 64], requests: {1: 170, 16: 256}, restart: each_repeat}
  - notebook: concurrency
    name: sampling
    input_tokens: 512
    output_tokens: 64
    concurrency: 1
    requests: 170
    restart: each_repeat
    sampling: [{temperature: 0}, {temperature: 0.7, top_p: 0.8, seed: 42}]
  - {notebook: prefix_cache, input_tokens: 512, shared_tokens: 448, output_tokens: 64, requests: 170, restart: each_repeat}
  - {notebook: quality, items: 300}
  - {notebook: agreement, concurrency: [1, 16]}
report: {latency_limit: 300ms, accuracy_margin: 0.03}
