# Frames, offloads and steering, without a device.
