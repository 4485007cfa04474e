"""Decoders: what the spikes say about a signal. See docs/decoding.md."""
