"""How large an input may be. Each limit lies far above real use and is checked before the work it would cause."""

MAX_NAME_CHARACTERS = 500
MAX_ROWS = 1_000_000
"""Rows of one table, and entities of one study."""
MAX_COLUMNS = 1_000
MAX_TABLE_BYTES = 512 * 2**20
"""Of a file, and of a compressed file's content."""
MAX_FABRICATED = 20_000
"""Generated names per domain."""
