# Rank twenty models by decode speed, alone and batched, and find the smallest that is accurate enough.
budget: {tokens: 10000000}
families: [gateway]
scenarios:
  - {notebook: concurrency, input_tokens: 256, output_tokens: 256, concurrency: [1, 8], requests: {1: 10, 8: 40}, repeats: 3}
  - {notebook: quality, items: 200, concurrency: 4}
report: {baseline: Llama 3.1 8B, quality_bar: 0.85, latency_limit: 5s}
