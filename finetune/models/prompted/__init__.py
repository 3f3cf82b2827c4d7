"""A language model behind an OpenAI-compatible endpoint, told what to do by a prompt file."""
