# Qwen3 4B and 8B on llama-server, in 16, 8 and 4 bits, with thinking off.
varies: [model, precision]
defaults:
  engine: llama-server
  quantization: "{file}"
  extra_body: {chat_template_kwargs: {enable_thinking: false}}
  facts: {architecture: dense, context: 32768}
  # price: {per_hour: 2}  # what your GPU costs, for money per request
  matrix:
    precision: [{value: FP16, file: f16}, {value: INT8, file: Q8_0}, {value: INT4, file: Q4_K_M}]
targets:
  - {name: "Qwen3-4B {precision}", model: ggml-org/Qwen3-4B-GGUF, facts: {params_b: 4.0}}
  - {name: "Qwen3-8B {precision}", model: ggml-org/Qwen3-8B-GGUF, facts: {params_b: 8.2}}
