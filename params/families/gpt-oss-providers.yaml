# One model at several providers. State a fact only where the provider does; the report shows the rest as unknown.
# Deployments retire: `benchbook plan providers --check` asks each provider.
# For costs, give each target today's price: {input_per_mtok: ..., output_per_mtok: ...}.
varies: [provider]
defaults:
  model: openai/gpt-oss-120b
  tokenizer: {repo: openai/gpt-oss-120b, revision: b5c939de8f754692c1647ca79fbf85e8c1e70f8a}
  facts: {model: gpt-oss-120b, precision: unknown, speculative: unknown, parallelism: unknown, nodes: unknown, gpu: unknown}
targets:
  - name: own vLLM
    url: https://vllm.example.com/v1  # put in your own server, and its facts
    api_key_env: VLLM_API_KEY
    facts: {provider: own, engine: vLLM}
  - {name: DeepInfra, url: https://api.deepinfra.com/v1/openai, api_key_env: DEEPINFRA_API_KEY, facts: {provider: DeepInfra}}
  - {name: Groq, url: https://api.groq.com/openai/v1, api_key_env: GROQ_API_KEY, facts: {provider: Groq}}
  - {name: Nebius, url: https://api.tokenfactory.nebius.com/v1, api_key_env: NEBIUS_API_KEY, facts: {provider: Nebius}}
  - name: Cerebras
    url: https://api.cerebras.ai/v1
    model: gpt-oss-120b
    api_key_env: CEREBRAS_API_KEY
    facts: {provider: Cerebras}
