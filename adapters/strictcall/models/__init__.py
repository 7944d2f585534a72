"""From a model's name to its files: the hub, Ollama's store and the starters."""
