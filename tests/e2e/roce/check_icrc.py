#!/usr/bin/python3
"""Have Scapy compute the ICRC of each RoCE v2 packet of a capture, and print how many agree."""

import importlib
import sys

# By name, since Scapy has no types for mypy.
roce = importlib.import_module("scapy.contrib.roce")
utils = importlib.import_module("scapy.utils")

frames = utils.rdpcap(sys.argv[1])
agreeing = 0
for frame in frames:
    captured = bytes(frame)
    frame[roce.BTH].icrc = None
    agreeing += bytes(frame) == captured
print(agreeing, "of", len(frames))
