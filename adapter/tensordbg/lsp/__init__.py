"""The language server. It reads the source index, and never imports or runs the user's code."""
