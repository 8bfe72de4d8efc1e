# Two small models that run on any CPU. They are converted to GGUF once, into a cache.
varies: [model]
defaults:
  engine: local
  quantization: Q8_0
  facts: {architecture: dense, context: 8192}
targets:
  - name: SmolLM2-135M
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
    facts: {params_b: 0.135}
  - name: SmolLM2-360M
    model: HuggingFaceTB/SmolLM2-360M-Instruct
    revision: a10cc1512eabd3dde888204e902eca88bddb4951
    facts: {params_b: 0.362}
