# RAW_PACKET queues.
