"""What both papers share: settings, the store, the training loop and the hardware."""
