"""Parts of a dock that show one kind of result, and save it."""
