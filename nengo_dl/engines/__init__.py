"""The two engines that run a plan: ``native`` on a CPU, and ``graph`` in Keras."""
