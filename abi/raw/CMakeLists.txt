# Flow rules, work queues and indirection tables.
