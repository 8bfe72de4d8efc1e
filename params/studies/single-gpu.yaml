# One user or four, and does it last? Three sizes on one GPU, then four hours of the 32B model's heaviest point.
families: [qwen-gguf]
thresholds: {thermal_max_c: 85, thermal_rise_c: 3, thermal_throttled: 0.01}
scenarios:
  - {notebook: rounds, input_tokens: [2048, 8192], output_tokens: 256, concurrency: [1, 4], warmup: 1, rounds: 5, restart: each_repeat, timeout: 5m}
  - {notebook: sustained, targets: [Qwen3-32B], input_tokens: 8192, output_tokens: 256, concurrency: 4, duration: 4h, timeout: 5m}
