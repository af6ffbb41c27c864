"""`stream-ad demo`: `scenarios` says what is streamed, and `runner` streams it."""
