"""What each check looks for in the record of a run. Knows no framework."""
