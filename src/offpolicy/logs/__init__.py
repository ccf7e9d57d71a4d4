"""A checked log: the roles of its columns, its rows, its views and its splits."""
