"""Finding, pinning, inspecting and fingerprinting weights, without loading them."""
