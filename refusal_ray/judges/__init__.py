"""From a prompt and a response to a verdict."""
