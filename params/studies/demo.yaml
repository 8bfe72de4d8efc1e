# Two real models on a real server, in about five minutes on two cores.
families: [smollm2]
scenarios:
  - {notebook: rounds, input_tokens: 96, output_tokens: 32, concurrency: [1, 4], rounds: 5}
  - {notebook: concurrency, input_tokens: 64, output_tokens: 16, concurrency: [1, 2], warmup: {1: 1, 2: 2}, requests: {1: 3, 2: 8}, repeats: 3, restart: each_repeat}
  - {notebook: sustained, targets: [SmolLM2-135M], input_tokens: 96, output_tokens: 32, concurrency: 1, duration: 25s}
  - {notebook: quality, tasks: routing, items: 16, output_tokens: 8}
report: {latency_limit: 5s}
