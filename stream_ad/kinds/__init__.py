"""How each kind of event gets its p-value and its reasons."""
