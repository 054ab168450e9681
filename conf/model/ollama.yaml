# @package models.ollama
# A model that Ollama serves on this machine: set its path to the name in `ollama list`.
# Models take turns request by request. If two do not fit in memory together, run each alone.
engine: openai
path: null
base_url: http://127.0.0.1:11434/v1
# Ollama answers one request at a time, unless OLLAMA_NUM_PARALLEL is raised.
concurrency: 1
