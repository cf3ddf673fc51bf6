"""The prompt of `tensordbg run`. The commands themselves run in the script's process."""
