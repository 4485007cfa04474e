"""The host boundary: checks, precision, devices, the solver's loop and the `Fit`."""
