"""The workloads of borax-bench in PyTorch, at its best settings.

A workload is a function of `wrap`, which is torch.compile or does nothing, and gives the call to time.
"""
