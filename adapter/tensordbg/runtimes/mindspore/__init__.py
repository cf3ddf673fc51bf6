"""MindSpore on the CPU. Compiled code gives its nodes by running its Python instead."""
