"""The workloads, a module to a suite."""
