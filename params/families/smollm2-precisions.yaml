# One small model at three precisions, to see what quantizing does to its speed and to its answers.
varies: [precision]
defaults:
  engine: local
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
  facts: {architecture: dense, context: 8192, params_b: 0.135}
targets:
  - {name: F16, quantization: F16}
  - {name: Q8_0, quantization: Q8_0}
  - {name: Q4_0, quantization: Q4_0}
