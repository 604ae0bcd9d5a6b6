# RoCE ports, captures and counters.
