"""What each field holds (a number, a category, a counter, a time or an id), and which fields are scored."""
