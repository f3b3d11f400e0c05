"""What a record of an operation holds. `rules/` declares the records, and the IR names them."""
