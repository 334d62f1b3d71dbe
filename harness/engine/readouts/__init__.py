"""What captures and traces reduce a forward pass to, on the device."""
