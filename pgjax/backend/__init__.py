"""All that knows of JAX's internals, XLA's options, devices or tuned numbers."""
