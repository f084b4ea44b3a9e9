"""References and kernels in PyTorch. This is imported only once the caller has imported torch."""
