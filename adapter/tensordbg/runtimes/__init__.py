"""Framework events in, nodes out. Each runtime is loaded when the script imports its framework."""
