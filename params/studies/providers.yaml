# Who serves this model fastest? Cold speed at seven loads, then the prefix cache, then long reasoning.
# client_region: eu-west  # say where you measure from; the report prints it
budget: {tokens: 20000000}
families: [gpt-oss-providers]
scenarios:
  - notebook: concurrency
    input_tokens: 564
    output_tokens: 128
    concurrency: [1, 2, 4, 8, 16, 32, 64]
    warmup: {1: 16, 16: 64}
    requests: {1: 60, 16: 256}
    repeats: 3
    # spread: 24h  # with more repeats, samples the providers through a day
    sampling: {temperature: 0, seed: 42}
  - {notebook: prefix_cache, input_tokens: 4200, shared_tokens: [1024, 4096], output_tokens: 16, requests: 10}
  - {notebook: reasoning, output_tokens: 8192, requests: 10, sampling: {reasoning_effort: high}}
  - {notebook: agreement, concurrency: [1, 8], output_tokens: 64}
