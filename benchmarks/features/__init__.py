"""Every public feature, through each interface."""
