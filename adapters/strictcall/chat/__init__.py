"""How a conversation becomes a prompt and a grammar, and how the model's text becomes events."""
