"""The demo: `stories` says what is streamed, and `runner` streams it."""
