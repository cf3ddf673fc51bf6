"""What is armed, when to stop, stepping, and what a stop shows. Knows no framework or protocol."""
