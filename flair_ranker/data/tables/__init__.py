"""What every format gives, a table, and how its columns and cells are understood."""
