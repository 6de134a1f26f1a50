"""Print lowered kernels as C++ for Vitis HLS, and run that C++ in simulation."""
