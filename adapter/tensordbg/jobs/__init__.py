"""A job is a script with all its processes. A hub links them to editors, and ends them when it ends."""
