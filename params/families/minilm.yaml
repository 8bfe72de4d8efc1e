# A small embedding model that runs on any CPU. It is converted to GGUF once, into a cache.
targets:
  - name: MiniLM-L6
    engine: llama-server
    prefer_tuned: true
    api: embeddings
    model: sentence-transformers/all-MiniLM-L6-v2
    revision: 1110a243fdf4706b3f48f1d95db1a4f5529b4d41
    quantization: F16
    facts: {params_b: 0.023}
