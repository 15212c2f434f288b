"""What all kernels are built with: the compiler and its cache, threads, memory and vectors."""
