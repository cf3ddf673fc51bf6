"""tfdbg's command language, for the Debug Console and the terminal. It runs beside the script's tensors."""
