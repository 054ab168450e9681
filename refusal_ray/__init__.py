"""Does a language model refuse the right things, and what did a fine-tune change?"""
