"""Pictures: where a message has one, and its pixels. Only `decoding` needs Pillow."""
