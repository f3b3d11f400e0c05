"""Objects as rows of numbers. A pool keeps the fields of like objects in columns, and a reference is a row."""
