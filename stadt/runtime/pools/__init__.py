"""Objects as rows of numbers. Each pool keeps the fields of like objects in columns, and a reference is a row's number."""
