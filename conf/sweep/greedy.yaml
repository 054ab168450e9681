# One trial a prompt at temperature 0.
temperatures: [0.0]
