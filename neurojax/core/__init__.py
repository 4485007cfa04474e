"""Pure JAX: arrays in, arrays out. No global settings, and the dtype follows the input."""
