# The demo's models at two quantizations: a stand-in for qwen3-small on a machine with no GPU.
varies: [model, precision]
defaults:
  engine: local
  quantization: "{precision}"
  facts: {architecture: dense, context: 8192}
  matrix: {precision: [Q8_0, Q4_0]}
targets:
  - name: SmolLM2-135M {precision}
    model: HuggingFaceTB/SmolLM2-135M-Instruct
    revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
    facts: {params_b: 0.135}
  - name: SmolLM2-360M {precision}
    model: HuggingFaceTB/SmolLM2-360M-Instruct
    revision: a10cc1512eabd3dde888204e902eca88bddb4951
    facts: {params_b: 0.362}
