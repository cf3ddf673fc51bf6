"""The debug adapter: a proxy between the editor and debugpy's adapter.

One event loop does all the work. Each of the two connections has a thread that only reads messages
and hands them to the loop. A request with no handler here goes to debugpy as it is.
"""
