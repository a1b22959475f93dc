"""From a fused graph to steps over buffers. Nothing here depends on the device."""
