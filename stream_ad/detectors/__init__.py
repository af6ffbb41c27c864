"""One method a file, all behind the interface in `base`."""
