# rdma_cm: the kernel side of librdmacm.
