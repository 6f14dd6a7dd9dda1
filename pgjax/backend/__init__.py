"""All that knows of JAX's internals, XLA's options, devices or tuned numbers."""

from pgjax.backend.switch import FastPath, disabled

__all__ = ["FastPath", "disabled"]
