# Frames, offloads, steering and the switch.
