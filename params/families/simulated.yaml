# Two reference servers with known schedules, for trying a study without a model. Their figures are simulated.
varies: [model]
defaults:
  engine: reference
targets:
  - name: simulated-small
    reference: {ttft: 20ms, tpot: 2ms, prefill_per_token: 0.05ms, slots: 8, jitter: 0.02}
    facts: {model: simulated-small}
  - name: simulated-large
    reference: {ttft: 40ms, tpot: 5ms, prefill_per_token: 0.1ms, slots: 8, jitter: 0.02}
    facts: {model: simulated-large}
