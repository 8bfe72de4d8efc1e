# Twenty models behind one gateway. Ids differ by gateway and models retire: edit freely.
# A model that the gateway lacks becomes a row with its reason.
varies: [model]
defaults:
  url: https://openrouter.ai/api/v1
  api_key_env: OPENROUTER_API_KEY
targets:
  - {name: Llama 3.2 1B, model: meta-llama/llama-3.2-1b-instruct, facts: {params_b: 1.24, architecture: dense}}
  - {name: Llama 3.2 3B, model: meta-llama/llama-3.2-3b-instruct, facts: {params_b: 3.21, architecture: dense}}
  - {name: Llama 3.1 8B, model: meta-llama/llama-3.1-8b-instruct, facts: {params_b: 8.03, architecture: dense}}
  - {name: Llama 3.1 70B, model: meta-llama/llama-3.1-70b-instruct, facts: {params_b: 70.6, architecture: dense}}
  - {name: Llama 3.1 405B, model: meta-llama/llama-3.1-405b-instruct, facts: {params_b: 405, architecture: dense}}
  - {name: Gemma 2 2B, model: google/gemma-2-2b-it, facts: {params_b: 2.6, architecture: dense}}
  - {name: Gemma 2 9B, model: google/gemma-2-9b-it, facts: {params_b: 9.2, architecture: dense}}
  - {name: Gemma 2 27B, model: google/gemma-2-27b-it, facts: {params_b: 27.2, architecture: dense}}
  - {name: Phi-3 Mini, model: microsoft/phi-3-mini-128k-instruct, facts: {params_b: 3.8, architecture: dense}}
  - {name: Phi-3 Medium, model: microsoft/phi-3-medium-128k-instruct, facts: {params_b: 14, architecture: dense}}
  - {name: Qwen2.5 3B, model: qwen/qwen-2.5-3b-instruct, facts: {params_b: 3.09, architecture: dense}}
  - {name: Qwen2.5 7B, model: qwen/qwen-2.5-7b-instruct, facts: {params_b: 7.61, architecture: dense}}
  - {name: Qwen2.5 14B, model: qwen/qwen-2.5-14b-instruct, facts: {params_b: 14.7, architecture: dense}}
  - {name: Qwen2.5 32B, model: qwen/qwen-2.5-32b-instruct, facts: {params_b: 32.5, architecture: dense}}
  - {name: Mistral 7B v0.3, model: mistralai/mistral-7b-instruct-v0.3, facts: {params_b: 7.25, architecture: dense}}
  - {name: Mixtral 8x7B, model: mistralai/mixtral-8x7b-instruct, facts: {params_b: 46.7, active_params_b: 12.9, architecture: MoE}}
  - {name: Mixtral 8x22B, model: mistralai/mixtral-8x22b-instruct, facts: {params_b: 141, active_params_b: 39, architecture: MoE}}
  - {name: Command R, model: cohere/command-r, facts: {params_b: 35, architecture: dense}}
  - {name: Claude 3.5 Sonnet, model: anthropic/claude-3.5-sonnet}
  - {name: GPT-4o, model: openai/gpt-4o}
