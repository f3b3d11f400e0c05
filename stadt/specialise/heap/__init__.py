"""What is known of objects: those that the function makes, and those that it finds."""
