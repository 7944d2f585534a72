"""Turns prompt tokens and a matcher into output tokens. It knows nothing of tools or chats."""
