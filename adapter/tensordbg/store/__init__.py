"""What tensordbg keeps on disk, in `.tensordbg/`."""
