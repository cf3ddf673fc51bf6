"""Requests about native code. All but `kinds` is imported only once gdb is needed, to keep F5 quick."""
