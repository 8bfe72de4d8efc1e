# Two real models on a real server, in about five minutes on two cores.
families: [smollm2]
scenarios:
  # What does the larger model gain? Extraction tells the two apart.
  - {notebook: quality, tasks: extraction, items: 24}
  # What does it cost, and what do more streams do?
  - {notebook: rounds, input_tokens: 48, output_tokens: 16, concurrency: [1, 4], repeats: 5, restart: each_repeat}
  # How many users fit?
  - notebook: conversations
    targets: [SmolLM2-135M]
    slo: {latency: 2s, attainment: 0.8}
    start_users: 4
    tolerance: 0.5
    system_tokens: 48
    input_tokens: 16
    output_tokens: 16
    think: {min: 1s, max: 3s}
    duration: 12s
  # Does it last?
  - {notebook: sustained, targets: [SmolLM2-135M], input_tokens: 48, output_tokens: 16, concurrency: 1, duration: 20s}
report: {latency_limit: 8s}
