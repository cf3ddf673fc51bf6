"""The link to gdb. It runs in the adapter's process, on Linux."""
