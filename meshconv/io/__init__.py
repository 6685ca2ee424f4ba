"""Files, pictures and other libraries' objects."""
