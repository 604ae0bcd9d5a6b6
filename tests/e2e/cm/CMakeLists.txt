# librdmacm and its tools.
