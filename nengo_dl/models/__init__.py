"""The equations of neuron types, each written once, and users' registered kernels."""
