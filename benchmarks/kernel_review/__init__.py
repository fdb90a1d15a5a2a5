"""What the compiler makes of each GPU kernel, without a GPU."""
