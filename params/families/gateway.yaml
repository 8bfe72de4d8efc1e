# Twenty models behind one gateway. Ids differ by gateway and models retire: edit freely.
# `benchbook plan leaderboard --check` shows which it lists. One that it lacks becomes a row with its reason.
varies: [model]
defaults:
  url: https://openrouter.ai/api/v1
  api_key_env: OPENROUTER_API_KEY
targets:
  - {name: Llama 3.2 1B, model: meta-llama/llama-3.2-1b-instruct, facts: {params_b: 1.24, architecture: dense}}
  - {name: Llama 3.2 3B, model: meta-llama/llama-3.2-3b-instruct, facts: {params_b: 3.21, architecture: dense}}
  - {name: Llama 3.1 8B, model: meta-llama/llama-3.1-8b-instruct, facts: {params_b: 8.03, architecture: dense}}
  - {name: Llama 3.1 70B, model: meta-llama/llama-3.1-70b-instruct, facts: {params_b: 70.6, architecture: dense}}
  - {name: Llama 3.3 70B, model: meta-llama/llama-3.3-70b-instruct, facts: {params_b: 70.6, architecture: dense}}
  - {name: Llama 4 Maverick, model: meta-llama/llama-4-maverick, facts: {params_b: 400, active_params_b: 17, architecture: MoE}}
  - {name: Gemma 3 4B, model: google/gemma-3-4b-it, facts: {params_b: 4.3, architecture: dense}}
  - {name: Gemma 3 12B, model: google/gemma-3-12b-it, facts: {params_b: 12.2, architecture: dense}}
  - {name: Gemma 2 27B, model: google/gemma-2-27b-it, facts: {params_b: 27.2, architecture: dense}}
  - {name: Phi-4, model: microsoft/phi-4, facts: {params_b: 14.7, architecture: dense}}
  - {name: Qwen2.5 Coder 32B, model: qwen/qwen-2.5-coder-32b-instruct, facts: {params_b: 32.5, architecture: dense}}
  - {name: Qwen2.5 72B, model: qwen/qwen-2.5-72b-instruct, facts: {params_b: 72.7, architecture: dense}}
  - {name: Qwen3 30B-A3B, model: qwen/qwen3-30b-a3b-instruct-2507, facts: {params_b: 30.5, active_params_b: 3.3, architecture: MoE}}
  - {name: Qwen3 235B-A22B, model: qwen/qwen3-235b-a22b-2507, facts: {params_b: 235, active_params_b: 22, architecture: MoE}}
  - {name: Mistral Nemo, model: mistralai/mistral-nemo, facts: {params_b: 12.2, architecture: dense}}
  - {name: Mistral Small 3.2, model: mistralai/mistral-small-3.2-24b-instruct, facts: {params_b: 24, architecture: dense}}
  - {name: Mixtral 8x22B, model: mistralai/mixtral-8x22b-instruct, facts: {params_b: 141, active_params_b: 39, architecture: MoE}}
  - {name: Command R, model: cohere/command-r-08-2024, facts: {params_b: 32, architecture: dense}}
  - {name: Claude Sonnet 4.6, model: anthropic/claude-sonnet-4.6}
  - {name: GPT-4o, model: openai/gpt-4o}
