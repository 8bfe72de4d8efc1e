# One small model on any CPU, served three ways. It is converted to GGUF once, into a cache.
varies: [precision, slots]
defaults:
  engine: local
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
  facts: {architecture: dense, context: 8192, params_b: 0.135}
targets:
  - {name: Q8_0, quantization: Q8_0, settings: {slots: 4}, facts: {slots: 4}}
  - {name: Q4_0, quantization: Q4_0, settings: {slots: 4}, facts: {slots: 4}}
  - {name: Q8_0 one-slot, quantization: Q8_0, settings: {slots: 1}, facts: {slots: 1}}
